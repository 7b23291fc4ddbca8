//! Work that runs once per period: a lock, and a mark that a run which succeeded leaves behind.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::request::unless_busy;
use crate::claim::{Details, millis};
use crate::store::HeldClaim;
use crate::{Error, Guard, Outcome, Request, Result, Token};

/// How long after a success the calls that were waiting for it may take to be granted, or two TTLs if that is more.
const TIME_FOR_WAITERS: Duration = Duration::from_secs(60);

/// A request for a lock that is granted only if its work is due. It is made by [`Request::once_per`].
///
/// It fails, and is cancelled, as [`Request::acquire`], and also:
///
/// - as [`Busy`](crate::ErrorKind::Busy), with [`Error::due_in`](crate::Error::due_in) set, if a run of the name has
///   succeeded that was granted less than a period ago, or if one succeeded while this call waited;
/// - as [`Unsupported`](crate::ErrorKind::Unsupported) if the store keeps no marks, as with Redlock;
/// - as [`InvalidInput`](crate::ErrorKind::InvalidInput) unless it is exclusive, with a period of up to 366 days.
///
/// The mark is read after the grant, which can add up to one `request_timeout` to a wait limit.
#[derive(Debug)]
#[must_use = "a request does nothing until it is acquired or run"]
pub struct Once {
    request: Request,
    period: Duration,
}

impl Request<Guard> {
    /// Has the work skipped if a run of this name succeeded, and was granted less than `period` ago by the store's
    /// clock. It is also skipped if a run succeeds while this call waits, however long that run took. Give the other
    /// terms first.
    pub fn once_per(mut self, period: Duration) -> Once {
        self.terms.period = Some(period);
        Once { request: self, period }
    }
}

impl Once {
    /// Waits for the lock, and returns it if the work is due.
    pub async fn acquire(self) -> Result<OnceGuard> {
        let guard = self.request.acquire().await?;
        let verdict = Verdict { name: guard.0.name.clone(), is_given: false };
        Ok(OnceGuard { guard, period: self.period, verdict })
    }

    /// Returns `None` if the lock is busy or the work is not due. With a [wait](Request::wait) limit, it waits that
    /// long first.
    pub async fn try_acquire(mut self) -> Result<Option<OnceGuard>> {
        self.request.terms.wait.get_or_insert(Duration::ZERO);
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

/// The held lock of work that is due. Each way to end it says whether the work succeeded: [`complete`](Self::complete),
/// [`abandon`](Self::abandon) or [`try_run`](Self::try_run). To drop it is to abandon it, which is then logged.
///
/// It can be read as a [`Guard`], but not released or run as one:
///
/// ```compile_fail,E0507
/// async fn end(guard: leasehold_core::OnceGuard) {
///     let _ = guard.release().await;
/// }
/// ```
#[derive(Debug)]
#[must_use = "the lock is released, and no mark is left, as soon as its guard is dropped"]
pub struct OnceGuard {
    guard: Guard,
    period: Duration,
    verdict: Verdict,
}

impl OnceGuard {
    /// Ends work that succeeded: leaves the mark that has later runs skipped, and releases the lock.
    ///
    /// It fails as [`Guard::release`]. A lost lock leaves no mark. It rides out an outage of a quarter of the TTL.
    /// After another failure the lock is released, and the mark may be there or not. If it is cancelled, both go on in
    /// the background.
    pub async fn complete(mut self) -> Result<()> {
        self.verdict.is_given = true;
        let Self { guard, period, .. } = self;
        let runtime = guard.0.runtime().clone();
        runtime.ensure_not_inherited()?;
        let limit = guard.0.before_deadline(Duration::MAX);
        // One task does both, so that the lock is not kept for a caller that has stopped polling.
        let ended = runtime.detach(async move {
            let marked = mark_success(&guard, period).await;
            guard.release().await.and(marked)
        });
        runtime.timeout(limit, ended).await.map_err(Error::after_work)
    }

    /// Ends work that did not succeed: releases the lock, and leaves the work due. It fails, and is cancelled, as
    /// [`Guard::release`].
    pub async fn abandon(mut self) -> Result<()> {
        self.verdict.is_given = true;
        self.guard.release().await
    }

    /// As [`Guard::run`], but it leaves the mark if `work` returns `Ok` with the lock held.
    pub async fn try_run<T, E>(mut self, work: impl Future<Output = Result<T, E>>) -> Outcome<Result<T, E>> {
        self.verdict.is_given = true;
        // The work runs under a second guard, so that the lock outlasts it.
        let result = match self.guard.share().run(work).await {
            Outcome::Finished(result) => result,
            lost => return lost,
        };
        let ended = if result.is_ok() { self.complete().await } else { self.abandon().await };
        // A store that does not answer takes nothing from work that ended while the lock was held.
        match ended.err().and_then(|error| error.loss()) {
            Some(loss) => Outcome::Late(result, loss),
            None => Outcome::Finished(result),
        }
    }
}

impl Deref for OnceGuard {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.guard
    }
}

/// Whether the holder has said how its work ended.
#[derive(Debug)]
struct Verdict {
    name: Arc<str>,
    is_given: bool,
}

impl Drop for Verdict {
    fn drop(&mut self) {
        if !self.is_given {
            tracing::warn!(target: "leasehold", lock = ?self.name, "a run was dropped before `complete`, so it left no mark");
        }
    }
}

/// Leaves the mark of a run that succeeded. It lasts until a period after the grant, and longer if calls that are
/// waiting might not see it by then.
async fn mark_success(guard: &Guard, period: Duration) -> Result<()> {
    let hold = &guard.0;
    let Some(HeldClaim { store, claim, .. }) = hold.held.first() else { return Ok(()) };
    let elapsed = || store.runtime.now() - hold.since;
    let for_waiters = TIME_FOR_WAITERS.max(store.policy.ttl * 2);
    let lingers = period < elapsed() + for_waiters && store.may_be_awaited(claim).await;
    let compose = || {
        let ran = elapsed();
        let life = if lingers { period.max(ran + for_waiters) } else { period };
        let details = Details {
            period: Some(millis(life)),
            overtime: (life > period).then(|| millis(life - period)),
            ran: Some(millis(ran)),
            moving: None,
            ..Details::read(claim.details())
        };
        (details.text(), life.saturating_sub(ran))
    };
    guard.set_marks(compose).await.map_err(|error| {
        if error.loss().is_some() {
            return error;
        }
        hold.route.metrics.unmarked(&hold.name, error.clone());
        error.during("the run left no mark, so it may run again").of_lock(&hold.name).after_work()
    })
}
