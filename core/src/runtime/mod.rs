//! The client's own thread and clock, which keep going whatever the application does.

mod engine;
mod relay;

use std::future::pending;
use std::ops::{Add, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub(crate) use self::engine::Engine;
use self::relay::Relay;
use crate::{Error, Result};

/// A reading of a [`Runtime`]'s clock, to the nanosecond. Arithmetic on it saturates, after five centuries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

impl Moment {
    /// When the clock began.
    pub(crate) const START: Self = Self(0);
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A clock that never goes back.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Epoch);

#[derive(Clone, Copy, Debug)]
enum Epoch {
    Real(boot_time::Instant),
    Tokio(tokio::time::Instant),
}

impl Clock {
    /// Real time, which counts the time that the machine was suspended.
    pub fn real() -> Self {
        Self(Epoch::Real(boot_time::Instant::now()))
    }

    /// The current tokio runtime's time, which a test can pause.
    pub fn tokio() -> Self {
        Self(Epoch::Tokio(tokio::time::Instant::now()))
    }

    /// The time now.
    pub fn now(&self) -> Moment {
        let elapsed = match self.0 {
            Epoch::Real(epoch) => epoch.elapsed(),
            Epoch::Tokio(epoch) => epoch.elapsed(),
        };
        Moment::START + elapsed
    }
}

/// Where a client's background work runs, and the clock of its deadlines.
///
/// Its timers work from any thread or runtime. Its tasks end when the client has gone.
#[derive(Clone, Debug)]
pub struct Runtime(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    handle: Handle,
    clock: Clock,
    skipped_ms: AtomicU64,
    /// Set if the runtime has a thread of its own.
    relay: Option<Relay>,
}

impl Runtime {
    fn new(handle: Handle, clock: Clock, relay: Option<Relay>) -> Self {
        Self(Arc::new(Shared { handle, clock, skipped_ms: AtomicU64::new(0), relay }))
    }

    /// The time now. Take it before a request is sent, for [`Claim::confirm`](crate::backend::Claim::confirm).
    pub fn now(&self) -> Moment {
        self.0.clock.now() + Duration::from_millis(self.0.skipped_ms.load(Ordering::Relaxed))
    }

    /// Starts a background task.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.0.handle.spawn(task)
    }

    /// A timer that starts now.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        let _context = self.0.handle.enter();
        tokio::time::sleep(duration)
    }

    /// Awaits a request, and fails as [unavailable](crate::ErrorKind::Unavailable) if it takes longer than `limit`.
    /// The request is dropped then, and when this is cancelled.
    pub async fn timeout<T>(&self, limit: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = request => result,
            () = async { self.sleep(limit).await } => Err(Error::unavailable(format_args!("no answer within {limit:?}"))),
        }
    }

    /// For tests: moves the clock forward while timers stand still, as a suspend of the machine does.
    #[doc(hidden)]
    pub fn simulate_suspend(&self, duration: Duration) {
        self.0
            .skipped_ms
            .fetch_add(u32::try_from(duration.as_millis()).unwrap_or(u32::MAX).into(), Ordering::Relaxed);
    }

    /// Resolves at `deadline`, or never.
    pub(crate) async fn reach(&self, deadline: Option<Moment>) {
        match deadline {
            Some(deadline) => self.sleep(deadline - self.now()).await,
            None => pending().await,
        }
    }

    /// Awaits `work` for no longer than `limit`.
    pub(crate) async fn within(&self, limit: Duration, work: impl Future<Output = ()>) {
        let _ = self.timeout(limit, work.map(Ok)).await;
    }

    /// Logs or counts something where a subscriber or recorder that blocks holds up no lock.
    pub(crate) fn report(&self, report: impl FnOnce() + Send + 'static) {
        match &self.0.relay {
            Some(relay) => relay.pass(report),
            None => report(),
        }
    }

    /// Whether anything was ever [reported](Self::report) that may not have been written yet.
    pub(crate) fn has_reported(&self) -> bool {
        self.0.relay.as_ref().is_some_and(Relay::has_begun)
    }

    /// Resolves once all that was reported has been written, or it is plain that the log is stuck.
    pub(crate) async fn reports_written(&self) {
        if self.has_reported() {
            let (done, written) = oneshot::channel::<()>();
            self.report(|| drop(done));
            self.within(Duration::from_millis(100), written.map(drop)).await;
        }
    }
}
