//! Assertions and waits. They return a failure and never panic, so that a clean-up always follows.

use std::fmt::Display;
use std::panic::Location;
use std::time::Duration;

use leasehold::{Error, ErrorKind};
use tokio::time::{sleep, timeout};

/// How long a step may take that needs no expiry. It is well below the TTL of a lasting client, so a lock
/// that is free within this time was released and did not expire.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

/// What is added to a promised time for a crowded machine.
pub(crate) const LEEWAY: Duration = Duration::from_secs(2);

/// How long a store may take beyond the TTL to remove a dead client's claims.
pub(crate) const SLACK: Duration = Duration::from_secs(2);

/// The default `request_timeout`.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// How soon a waiter is woken.
pub(crate) const WAKE_UP: Duration = Duration::from_secs(1);

/// How long a case watches for what must not happen, or gives a request to arrive that it cannot observe.
pub(crate) const MOMENT: Duration = Duration::from_millis(300);

/// Why a case failed.
#[derive(Debug)]
pub(crate) struct Failure(pub(crate) String);

pub(crate) type Checked<T = ()> = Result<T, Failure>;

impl<E: Display> From<E> for Failure {
    #[track_caller]
    fn from(cause: E) -> Self {
        Self::at(Location::caller(), cause)
    }
}

impl Failure {
    fn at(place: &Location<'_>, cause: impl Display) -> Self {
        let file = place.file().rsplit(['/', '\\']).next().unwrap_or_default();
        Self(format!("{cause} ({file}:{})", place.line()))
    }
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::check::Failure::from(format!($($message)+)));
        }
    }};
}
pub(crate) use ensure;

/// Fails unless `step` ends within `limit`.
#[track_caller]
pub(crate) fn within<T>(
    limit: Duration,
    what: &str,
    step: impl Future<Output = T>,
) -> impl Future<Output = Checked<T>> {
    let place = Location::caller();
    async move {
        let outcome = timeout(limit, step).await;
        outcome.map_err(|_| Failure::at(place, format_args!("waited {limit:.1?} in vain for {what}")))
    }
}

/// Fails unless `step` ends within [`PATIENCE`].
#[track_caller]
pub(crate) fn soon<T>(what: &str, step: impl Future<Output = T>) -> impl Future<Output = Checked<T>> {
    within(PATIENCE, what, step)
}

/// Polls until `probe` is true, for at most `limit`.
#[track_caller]
pub(crate) fn until(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Checked<bool>,
) -> impl Future<Output = Checked> {
    let polling = within(limit, what, async move {
        let mut pause = Duration::from_millis(10);
        while !probe().await? {
            sleep(pause).await;
            pause = MOMENT.min(pause * 2);
        }
        Ok(())
    });
    async { polling.await? }
}

/// Fails unless `result` is an error of this kind.
#[track_caller]
pub(crate) fn refused<T>(kind: ErrorKind, what: &str, result: Result<T, Error>) -> Checked<Error> {
    match result {
        Err(error) if error.kind() == kind => Ok(error),
        Err(error) => Err(format!("{what} failed as {:?}, not as {kind:?}: {error}", error.kind()).into()),
        Ok(_) => Err(format!("{what} succeeded, and should have failed as {kind:?}").into()),
    }
}

/// Panics without a message on standard error.
pub(crate) fn panic_quietly() {
    std::panic::resume_unwind(Box::new("a panic that the case intends"));
}
