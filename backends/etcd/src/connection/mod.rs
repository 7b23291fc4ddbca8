//! Requests to a cluster, through one member at a time.
//!
//! etcd-client's own balancing ignores health, so each connection leads to one member, and is left as soon as a
//! request on it fails.

mod dial;
mod member;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{DeleteResponse, GetOptions, GetResponse, Txn, TxnResponse};
use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Moment, Runtime, Settings};
use leasehold_core::{Error, Result};
use tokio::sync::watch::Sender;
use tokio_util::sync::CancellationToken;

pub(crate) use self::member::Connection;
pub(crate) use self::watch::Watch;
use crate::error::{Cause, Failure, Reply};
use crate::layout::Layout;

/// The configured members, and the connection in use.
pub(crate) struct Cluster {
    pub settings: Arc<Settings>,
    pub layout: Layout,
    pub runtime: Runtime,
    /// The configured limit of one request.
    pub timeout: Duration,
    /// Ends the connections and the background tasks.
    pub closed: CancellationToken,
    endpoints: Endpoints,
    reach: Sender<Reach>,
}

enum Reach {
    Down(Error),
    Dialling { since: Moment },
    Up(Arc<Connection>),
}

impl Cluster {
    pub fn new(settings: Settings, layout: Layout, runtime: Runtime) -> Result<Arc<Self>> {
        dial::validate(&settings)?;
        Ok(Arc::new(Self {
            endpoints: Endpoints::new(settings.endpoints.clone(), runtime.clone()),
            reach: Sender::new(Reach::Down(Error::unavailable("not connected"))),
            timeout: settings.request_timeout,
            closed: CancellationToken::new(),
            settings: Arc::new(settings),
            layout,
            runtime,
        }))
    }

    /// Makes a request through the current member.
    pub async fn call<T, F: Future<Output = Reply<T>>>(
        self: &Arc<Self>,
        timeout: Duration,
        request: impl Fn(Arc<Connection>) -> F,
    ) -> Reply<T> {
        let connection = self.connect(timeout).await.map_err(Failure::unsent)?;
        connection.send(timeout, request).await.inspect_err(|failure| self.leave(&connection, failure))
    }

    /// A renewal has little time. If it took its handshake and login down with it, a slow member could never be
    /// reached. If it waited for an old attempt, one lost packet would hold it up. So attempts outlive calls, and race.
    async fn connect(self: &Arc<Self>, timeout: Duration) -> Result<Arc<Connection>> {
        let (mut reach, now) = (self.reach.subscribe(), self.runtime.now());
        self.reach.send_if_modified(|reach| {
            match reach {
                Reach::Up(_) => return false,
                Reach::Dialling { since } if now - *since < timeout => return false,
                _ => *reach = Reach::Dialling { since: now },
            }
            self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(self.clone().dial(now)));
            true
        });
        let outcome = async {
            match reach.wait_for(|reach| !matches!(reach, Reach::Dialling { .. })).await.as_deref() {
                Ok(Reach::Up(connection)) => Ok(connection.clone()),
                Ok(Reach::Down(error)) => Err(error.clone()),
                _ => Err(Error::unavailable("not connected")),
            }
        };
        self.runtime.timeout(timeout, outcome).await
    }

    async fn dial(self: Arc<Self>, began: Moment) {
        let dialled =
            self.endpoints.connect(self.timeout, Endpoints::HEAD_START, |address| self.open(address));
        let dialled = dialled.await;
        self.reach.send_modify(|reach| match (&*reach, dialled) {
            (Reach::Up(_), _) => {}
            (_, Ok((_, connection))) => *reach = Reach::Up(connection),
            (Reach::Dialling { since }, Err(error)) if *since == began => *reach = Reach::Down(error),
            _ => {}
        });
    }

    /// A new connection to a member that has answered.
    pub async fn open(&self, address: Address) -> Result<Arc<Connection>> {
        let opened =
            Connection::open(address, self.settings.clone(), &self.layout, self.closed.child_token());
        Ok(opened.await.map_err(|it| if self.settings.tls.is_some() { it.over_tls() } else { it })?)
    }

    fn leave(&self, connection: &Arc<Connection>, failure: &Failure) {
        let left = self.reach.send_if_modified(|reach| {
            let is_current = matches!(reach, Reach::Up(current) if Arc::ptr_eq(current, connection));
            let leaves = is_current && failure.cause == Cause::Member;
            if leaves {
                self.endpoints.leave(&connection.address);
                *reach = Reach::Down(failure.error.clone());
            }
            leaves
        });
        if left {
            connection.left.cancel();
            tracing::debug!(target: "leasehold", error = %failure.error, "leaving an etcd member");
        }
    }

    pub fn disconnect(&self) {
        self.closed.cancel();
        self.reach.send_replace(Reach::Down(Error::unavailable("the client was closed")));
    }

    /// A linearizable read.
    pub async fn get(
        self: &Arc<Self>,
        timeout: Duration,
        key: &[u8],
        options: GetOptions,
    ) -> Reply<GetResponse> {
        let options = &options;
        self.call(timeout, |to| async move { Ok(to.kv().get(key, Some(options.clone())).await?) }).await
    }

    /// Unlike a txn, this works when the database is full.
    pub async fn delete(self: &Arc<Self>, timeout: Duration, key: &[u8]) -> Reply<DeleteResponse> {
        self.call(timeout, |to| async move { Ok(to.kv().delete(key, None).await?) }).await
    }

    pub async fn txn(self: &Arc<Self>, timeout: Duration, txn: &Txn) -> Reply<TxnResponse> {
        self.call(timeout, |to| async move { Ok(to.kv().txn(txn.clone()).await?) }).await
    }
}
