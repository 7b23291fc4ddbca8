//! Finds an address that answers.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use parking_lot::Mutex;

use crate::backend::{Endpoint, Runtime};
use crate::{Error, Result};

/// One of the addresses of an endpoint's host. It displays as the endpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address {
    /// What was configured, and what a certificate must name.
    pub endpoint: Endpoint,
    /// Where to connect.
    pub socket: SocketAddr,
}

impl Address {
    /// One address of an endpoint.
    #[doc(hidden)]
    pub fn new(endpoint: Endpoint, socket: SocketAddr) -> Self {
        Self { endpoint, socket }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

/// Servers of which any one will do. The one that failed last is tried last.
#[derive(Debug)]
pub struct Endpoints {
    /// In the order of the next attempt, each with the address of it that was left last.
    known: Mutex<Vec<(Endpoint, Option<SocketAddr>)>>,
    runtime: Runtime,
}

impl Endpoints {
    /// How long an address is usually given before the next is tried beside it.
    pub const HEAD_START: Duration = Duration::from_millis(250);

    /// The first attempt takes them in this order.
    pub fn new(endpoints: impl IntoIterator<Item = Endpoint>, runtime: Runtime) -> Self {
        Self { known: Mutex::new(endpoints.into_iter().map(|it| (it, None)).collect()), runtime }
    }

    /// The addresses of an endpoint's host. Call it on a tokio runtime.
    pub async fn resolve(endpoint: &Endpoint, runtime: &Runtime, limit: Duration) -> Result<Vec<SocketAddr>> {
        let found = tokio::net::lookup_host((&*endpoint.host, endpoint.port));
        let mut sockets = Vec::from_iter(runtime.timeout(limit, found.map_err(Error::unavailable)).await?);
        sockets.dedup();
        Ok(sockets)
    }

    /// Reports an address that failed.
    pub fn leave(&self, address: &Address) {
        let mut known = self.known.lock();
        if let Some(index) = known.iter().position(|(endpoint, _)| *endpoint == address.endpoint) {
            let (endpoint, _) = known.remove(index);
            known.push((endpoint, Some(address.socket)));
        }
    }

    /// Resolves the names anew, and dials their addresses until one succeeds. Call it on a tokio runtime.
    ///
    /// Each has `limit`. The next is dialled when one fails, or has had `head_start`, so with a `head_start` of
    /// [`Duration::MAX`] they are dialled one at a time. The error names every cause, and is of the kind of a
    /// refusal if there was one. Otherwise it says that a server is [full](Error::is_server_full) if one was.
    pub async fn connect<T, F: Future<Output = Result<T>>>(
        &self,
        limit: Duration,
        head_start: Duration,
        dial: impl Fn(Address) -> F,
    ) -> Result<(Address, T)> {
        let known = self.known.lock().clone();
        let dial = &dial;
        let reach = |(endpoint, left): (Endpoint, Option<SocketAddr>)| async move {
            let blame = |error: Error| reworded(&error, format_args!("{endpoint}: {error}"));
            let mut sockets = Self::resolve(&endpoint, &self.runtime, limit).await.map_err(blame)?;
            let after_left = sockets.iter().position(|socket| Some(*socket) == left).map_or(0, |at| at + 1);
            sockets.rotate_left(after_left);
            let attempts = sockets.into_iter().map(|socket| {
                let address = Address { endpoint: endpoint.clone(), socket };
                async move {
                    self.leave(&address);
                    let dialled = self.runtime.timeout(limit, dial(address.clone())).await?;
                    Ok((address, dialled))
                }
            });
            self.race(attempts.collect(), head_start).await.map_err(blame)
        };
        let (address, dialled) = self.race(known.into_iter().map(reach).collect(), head_start).await?;
        // Every address counted as left from its start, so that a dial that is dropped moves the turn on too.
        let mut known = self.known.lock();
        if let Some(index) = known.iter().position(|(endpoint, _)| *endpoint == address.endpoint) {
            known.remove(index);
            known.insert(0, (address.endpoint.clone(), None));
        }
        Ok((address, dialled))
    }

    async fn race<T>(
        &self,
        attempts: Vec<impl Future<Output = Result<T>>>,
        head_start: Duration,
    ) -> Result<T> {
        let mut attempts = attempts.into_iter();
        let mut running = FuturesUnordered::new();
        let mut gravest = Error::unavailable("there is no address to try");
        let mut causes = Vec::new();
        loop {
            running.extend(attempts.next());
            let error = tokio::select! {
                biased;
                ended = running.next() => match ended {
                    Some(Ok(found)) => return Ok(found),
                    Some(Err(error)) => error,
                    None if causes.is_empty() => return Err(gravest),
                    None => return Err(reworded(&gravest, causes.join("; "))),
                },
                () = self.runtime.sleep(head_start), if attempts.len() > 0 => continue,
            };
            causes.push(error.to_string());
            causes.dedup();
            if !error.is_unavailable() || error.is_server_full() && gravest.is_unavailable() {
                gravest = error;
            }
        }
    }
}

/// The same failure with another message.
fn reworded(error: &Error, message: impl fmt::Display) -> Error {
    if error.is_server_full() { Error::server_full(message) } else { Error::new(error.kind(), message) }
}
