//! The proof that a lock is held.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;

use super::hold::Hold;
use crate::claim::first_lost;
use crate::{Error, Loss, Mode, Outcome, Result, Token};

/// A held lock. It is renewed in the background until the guard is released or dropped.
///
/// A lock can be lost while its guard exists. Stop the work when that happens ([`run`](Self::run) does), and
/// have the protected resource check the [`token`](Self::token).
#[must_use = "the lock is released as soon as its guard is dropped"]
pub struct Guard(pub(super) Arc<Hold>);

impl Guard {
    /// The lock's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The fencing token of this grant.
    pub fn token(&self) -> Token {
        self.0.token
    }

    /// With whom the lock is shared.
    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// Whether the lock is still held. It reads a local deadline and needs no network. Once false, it stays so.
    pub fn is_held(&self) -> bool {
        self.loss().is_none()
    }

    /// Why the lock is no longer held, if it is not.
    pub fn loss(&self) -> Option<Loss> {
        self.0.loss()
    }

    /// Resolves when the lock is lost, with the reason. It cannot fail, and cancelling it changes nothing.
    pub async fn lost(&self) -> Loss {
        first_loss(std::slice::from_ref(self)).await
    }

    /// How long the lock is held if no further renewal succeeds. Zero once it is lost.
    pub fn valid_for(&self) -> Duration {
        self.0.claims().map(|claim| claim.valid_for()).min().filter(|_| self.is_held()).unwrap_or_default()
    }

    /// The TTL that the store granted, which may differ from the one configured.
    pub fn ttl(&self) -> Duration {
        self.0
            .claims()
            .filter_map(|claim| claim.life().lease())
            .map(|lease| lease.ttl)
            .min()
            .unwrap_or_default()
    }

    /// The longest that the lock is held after its grant: the request's `max_hold` or the route's, whichever is less.
    pub fn max_hold(&self) -> Option<Duration> {
        self.0.limits.most
    }

    /// Has the lock lost and freed after `limit`, as at `max_hold`, unless this is called again by then.
    #[doc(hidden)]
    pub fn limit_hold(&self, limit: Duration) {
        self.0.limit_to(limit);
    }

    /// Why the client's last renewal failed, if it did. That is the cause of a loss as [`Loss::Expired`].
    pub fn renewal_error(&self) -> Option<Error> {
        self.0.renewal_error()
    }

    /// Releases the lock, after its minimum hold if it has one. If the guard's [`Owner`](crate::Owner) has
    /// other guards of this lock, the last of them releases it.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lock had been lost. [`Unavailable`](crate::ErrorKind::Unavailable)
    /// if the store has not answered within twice `request_timeout`; the release is then repeated in the
    /// background, and the lock expires at worst. Also if an answer was lost, so that the lock is free but it is
    /// unknown whether it had been lost.
    ///
    /// # Cancel safety
    ///
    /// The release goes on in the background, as after a drop.
    pub async fn release(self) -> Result<()> {
        let error = self.loss().map(|loss| self.0.error(loss));
        match Arc::into_inner(self.0) {
            Some(hold) => hold.release().await,
            None => error.map_or(Ok(()), Err),
        }
    }

    /// Another guard of the same grant. The last of them to end releases the lock.
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    #[cfg(feature = "schedule")]
    pub(crate) fn runtime(&self) -> &crate::runtime::Runtime {
        self.0.runtime()
    }

    /// The error of kind [`Lost`](crate::ErrorKind::Lost) for a loss of this lock, for use after the guard has ended.
    #[doc(hidden)]
    pub fn loss_namer(&self) -> impl FnOnce(Loss) -> Error + use<> {
        self.0.error_of()
    }

    /// Runs `work` while the lock is held, and then releases the lock. If the lock is lost first, `work` is
    /// dropped at its next `.await`. The [`Outcome`] says which happened.
    ///
    /// It returns after the [release](Self::release), and so after any minimum hold. A release that the store does
    /// not answer changes no outcome.
    ///
    /// # Cancel safety
    ///
    /// `work` is dropped and then the lock is released, as after a panic in `work`.
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Outcome<T> {
        run(vec![self], work).await
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut guard = f.debug_struct("Guard");
        guard.field("name", &self.name()).field("token", &self.token()).field("mode", &self.mode());
        guard.field("loss", &self.loss()).finish()
    }
}

/// Resolves when any of the locks is lost, or never.
pub(super) async fn first_loss(guards: &[Guard]) -> Loss {
    if let Some(loss) = guards.iter().find_map(Guard::loss) {
        return loss;
    }
    let claims: Vec<_> = guards.iter().flat_map(|guard| guard.0.claims()).collect();
    first_lost(claims).await
}

/// A loss outranks any other failure.
pub(super) async fn release_all(guards: Vec<Guard>) -> Result<()> {
    let errors = join_all(guards.into_iter().map(Guard::release)).await.into_iter().filter_map(Result::err);
    errors.min_by_key(|error| error.loss().is_none()).map_or(Ok(()), Err)
}

pub(super) async fn run<T>(guards: Vec<Guard>, work: impl Future<Output = T>) -> Outcome<T> {
    // The work is dropped before the guards.
    let ended = {
        let mut work = pin!(work);
        let mut lost = pin!(first_loss(&guards));
        // The clock is read before every poll. The timer behind `lost` may be late, as after a freeze.
        let watched = poll_fn(|context| match guards.iter().find_map(Guard::loss) {
            Some(loss) => Poll::Ready(Err(loss)),
            None => match work.as_mut().poll(context) {
                Poll::Pending => lost.as_mut().poll(context).map(Err),
                ready => ready.map(Ok),
            },
        });
        watched.await
    };
    let value = match ended {
        Ok(value) => value,
        Err(loss) => return Outcome::Cancelled(loss),
    };
    // An unanswered release takes nothing from work that ended while the lock was held.
    match release_all(guards).await.map_err(|error| error.loss()) {
        Err(Some(loss)) => Outcome::Late(value, loss),
        _ => Outcome::Finished(value),
    }
}
