//! Work that runs once per period: a lock, and a mark that a run which succeeded leaves behind.

use std::time::Duration;

use super::guard::run_and;
use super::request::unless_busy;
use crate::{Guard, Outcome, Request, Result, Token};

/// A request for a lock that is granted only if its work is due. It is made by [`Request::once_per`].
///
/// It fails, and is cancelled, as [`Request::acquire`], and also:
///
/// - as [`Busy`](crate::ErrorKind::Busy), with [`Error::due_in`](crate::Error::due_in) set, if a run of the name has
///   succeeded and was granted less than a period ago;
/// - as [`Unsupported`](crate::ErrorKind::Unsupported) if the store keeps no marks, as with Redlock;
/// - as [`InvalidInput`](crate::ErrorKind::InvalidInput) unless it is exclusive, with a period of up to 366 days.
///
/// The mark is read after the grant, which can add up to one `request_timeout` to a wait limit.
#[derive(Debug)]
#[must_use = "a request does nothing until it is acquired or run"]
pub struct Once(Request);

impl Request<Guard> {
    /// Has the work skipped if a run of this name succeeded, and was granted less than `period` ago by the store's
    /// clock. Give the other terms first.
    ///
    /// For a job on a schedule, choose a period somewhat shorter than the schedule's, such as 20 hours for a nightly one.
    pub fn once_per(mut self, period: Duration) -> Once {
        self.terms.period = Some(period);
        Once(self)
    }
}

impl Once {
    /// Waits for the lock, and returns it if the work is due. End it with [`Guard::complete`] if the work succeeds.
    pub async fn acquire(self) -> Result<Guard> {
        self.0.acquire().await
    }

    /// Returns `None` if the lock is busy or the work is not due. With a [wait](Request::wait) limit, it waits that
    /// long first.
    pub async fn try_acquire(mut self) -> Result<Option<Guard>> {
        self.0.terms.wait.get_or_insert(Duration::ZERO);
        unless_busy(self.acquire().await)
    }

    /// As [`Request::run`], if the work is due. The run has succeeded if `work` returns `Ok` with the lock held.
    pub async fn run<T, E, F>(self, work: impl FnOnce(Token) -> F) -> Result<Outcome<Result<T, E>>>
    where
        F: Future<Output = Result<T, E>>,
    {
        let guard = self.acquire().await?;
        let token = guard.token();
        Ok(guard.try_run(async move { work(token).await }).await)
    }
}

impl Guard {
    /// As [`run`](Self::run), but it [completes](Self::complete) the lock if `work` returns `Ok`.
    pub async fn try_run<T, E>(self, work: impl Future<Output = Result<T, E>>) -> Outcome<Result<T, E>> {
        run_and(vec![self], work, Result::is_ok).await
    }
}
