//! One connection that many requests share, and that is replaced after it fails.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::runtime::{Moment, Runtime};

/// The pauses between dials. They stay short, because a renewal of the shortest lease may be waiting.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(100))
    .with_jitter()
    .without_max_times();

/// A connection that has lasted this long is replaced at once. One that breaks sooner counts as a failed dial, or a
/// server that hangs up after each login would be dialled without a pause.
const STABLE: Duration = Duration::from_secs(1);

/// How a [`Reconnecting`] makes its connections.
pub trait Dial: Send + Sync + 'static {
    /// What a dial gives.
    type Connection: Send + Sync + 'static;

    /// Connects and logs in, in bounded time.
    fn dial(&self) -> impl Future<Output = Result<Self::Connection>> + Send;

    /// Whether a connection may still be handed out. It must not use the [`Reconnecting`].
    fn is_usable(&self, _connection: &Self::Connection) -> bool {
        true
    }

    /// Called once for a connection that has failed, before its successor can be had. This is the place to call
    /// [`Signals::doubt`](crate::backend::Signals::doubt). It must not use the [`Reconnecting`].
    fn retire(&self, _connection: &Self::Connection) {}
}

/// A connection that is dialled when it is first needed, and again when it is needed after a failure.
pub struct Reconnecting<D: Dial>(Arc<Shared<D>>);

struct Shared<D: Dial> {
    dialer: D,
    runtime: Runtime,
    state: watch::Sender<State<D::Connection>>,
    closed: CancellationToken,
}

struct State<T> {
    phase: Phase<T>,
    backoff: ExponentialBackoff,
    /// No dial starts before this.
    not_before: Moment,
}

enum Phase<T> {
    Down(Error),
    Dialling { since: Moment },
    Up { connection: Arc<T>, since: Moment },
    Closed,
}

impl<D: Dial> Reconnecting<D> {
    /// Dials nothing yet.
    pub fn new(dialer: D, runtime: Runtime) -> Self {
        let phase = Phase::Down(Error::unavailable("not connected"));
        let state = watch::Sender::new(State { phase, backoff: BACKOFF.build(), not_before: Moment::START });
        Self(Arc::new(Shared { dialer, runtime, state, closed: CancellationToken::new() }))
    }

    /// What it dials with.
    pub fn dialer(&self) -> &D {
        &self.0.dialer
    }

    /// The connection, if there is a usable one now.
    pub fn current(&self) -> Option<Arc<D::Connection>> {
        let connection = match &self.0.state.borrow().phase {
            Phase::Up { connection, .. } => connection.clone(),
            _ => return None,
        };
        if self.0.dialer.is_usable(&connection) {
            return Some(connection);
        }
        self.discard(&connection);
        None
    }

    /// The connection, or the outcome of a dial, which it awaits for no longer than `limit`.
    ///
    /// Callers share a dial, and it goes on when they give up: otherwise a renewal, which has little time, could never
    /// reach a slow server. A dial that is older than `limit` may have lost a packet, so another is started beside it.
    pub async fn get(&self, limit: Duration) -> Result<Arc<D::Connection>> {
        if let Some(connection) = self.current() {
            return Ok(connection);
        }
        let mut states = self.0.state.subscribe();
        self.start_dial(limit);
        let outcome = async {
            let state = states.wait_for(|state| !matches!(state.phase, Phase::Dialling { .. })).await;
            match state.as_ref().map(|state| &state.phase) {
                Ok(Phase::Up { connection, .. }) => Ok(connection.clone()),
                Ok(Phase::Down(error)) => Err(error.clone()),
                _ => Err(Error::unavailable("the client was closed")),
            }
        };
        self.0.runtime.timeout(limit, outcome).await
    }

    /// Gives up a connection that has failed. Returns `false` if that had been done already.
    pub fn discard(&self, failed: &Arc<D::Connection>) -> bool {
        let now = self.0.runtime.now();
        self.0.state.send_if_modified(|state| {
            let since = match &state.phase {
                Phase::Up { connection, since } if Arc::ptr_eq(connection, failed) => *since,
                _ => return false,
            };
            self.0.dialer.retire(failed);
            state.phase = Phase::Down(Error::unavailable("the connection broke"));
            if now - since < STABLE {
                state.back_off(now);
            } else {
                state.backoff = BACKOFF.build();
            }
            true
        })
    }

    /// Drops the connection and ends the dials, for good. Dropping it does the same.
    pub fn close(&self) {
        self.0.closed.cancel();
        self.0.state.send_modify(|state| state.phase = Phase::Closed);
    }

    fn start_dial(&self, limit: Duration) {
        let shared = &self.0;
        let now = shared.runtime.now();
        let mut start = None;
        shared.state.send_if_modified(|state| {
            let is_needed = match state.phase {
                Phase::Down(_) => true,
                Phase::Dialling { since } => now > since + limit,
                Phase::Up { .. } | Phase::Closed => false,
            };
            if is_needed {
                let since = now.max(state.not_before);
                state.phase = Phase::Dialling { since };
                start = Some(since);
            }
            is_needed
        });
        if let Some(start) = start {
            shared.runtime.spawn(shared.closed.clone().run_until_cancelled_owned(shared.clone().dial(start)));
        }
    }
}

impl<D: Dial> Shared<D> {
    /// The first dial to succeed gives the connection. Only the latest one's failure is reported.
    async fn dial(self: Arc<Self>, start: Moment) {
        if self.runtime.now() < start {
            self.runtime.sleep_until(Some(start)).await;
        }
        let dialled = self.dialer.dial().await;
        let now = self.runtime.now();
        self.state.send_modify(|state| match (&state.phase, dialled) {
            (Phase::Down(_) | Phase::Dialling { .. }, Ok(connection)) => {
                state.phase = Phase::Up { connection: Arc::new(connection), since: now };
            }
            (Phase::Dialling { since }, Err(error)) if *since == start => {
                state.phase = Phase::Down(error);
                state.back_off(now);
            }
            _ => {}
        });
    }
}

impl<T> State<T> {
    fn back_off(&mut self, now: Moment) {
        self.not_before = now + self.backoff.next().unwrap_or_default();
    }
}

impl<D: Dial> Drop for Reconnecting<D> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<D: Dial> fmt::Debug for Reconnecting<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reconnecting").finish_non_exhaustive()
    }
}
