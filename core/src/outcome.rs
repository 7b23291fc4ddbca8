//! Work that runs only while its lock is held.

use crate::multi::{first_loss, release_all};
use crate::{Guard, Loss, Result};

/// How work under a lock ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the work may have been cancelled"]
pub enum Outcome<T> {
    /// The work returned this, and the lock was held throughout.
    Finished(T),
    /// The lock was lost, and the work was dropped before it returned.
    Cancelled(Loss),
    /// The work returned this, but the lock had been lost by then: its last step may have overlapped with the
    /// next holder.
    Late(T, Loss),
}

impl<T> Outcome<T> {
    /// The work's value, or an error of kind [`Lost`](crate::ErrorKind::Lost) unless the lock was held throughout.
    pub fn into_result(self) -> Result<T> {
        match self {
            Self::Finished(value) => Ok(value),
            Self::Cancelled(loss) | Self::Late(_, loss) => Err(loss.into()),
        }
    }
}

pub(crate) async fn run<T>(guards: Vec<Guard>, work: impl Future<Output = T>) -> Outcome<T> {
    // The loss is read before every poll of the work, and the work is dropped before the guards.
    let value = tokio::select! {
        biased;
        loss = first_loss(&guards) => return Outcome::Cancelled(loss),
        value = work => value,
    };
    // An unanswered release takes nothing from work that ended while the lock was held.
    match release_all(guards).await.map_err(|error| error.loss()) {
        Err(Some(loss)) => Outcome::Late(value, loss),
        _ => Outcome::Finished(value),
    }
}
