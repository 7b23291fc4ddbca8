//! How work under a lock ended.

use crate::{Loss, Result};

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
