//! How work under a lock ended.

use crate::{Error, Loss, Result};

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
    /// That drops the value of work that finished [late](Self::Late), so match on the outcome if it matters.
    pub fn into_result(self) -> Result<T> {
        self.into_parts(Error::from).map_err(|(_, error)| error)
    }

    /// The work's value, or the error of its loss with the value of work that finished late.
    #[doc(hidden)]
    pub fn into_parts(self, error: impl FnOnce(Loss) -> Error) -> Result<T, (Option<T>, Error)> {
        match self {
            Self::Finished(value) => Ok(value),
            Self::Cancelled(loss) => Err((None, error(loss))),
            Self::Late(value, loss) => Err((Some(value), error(loss))),
        }
    }
}
