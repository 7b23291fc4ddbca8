//! The one error type, and the reasons for which a lock is lost.

use std::fmt;
use std::sync::Arc;

/// The result of every fallible leasehold call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms that a caller can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The store confirmed that others hold or await the lock.
    Busy,
    /// The store could not be reached, or could not serve the request in time.
    Unavailable,
    /// The lock was lost while it was held. [`Error::loss`] says how.
    Lost,
    /// The store refused the credentials, or they lack a permission.
    Denied,
    /// The client was closed.
    Closed,
    /// The config is wrong in itself, or disagrees with what the store has recorded.
    Misconfigured,
    /// An argument is outside its documented limits.
    InvalidInput,
    /// The store does not offer what the request demands, such as a mode or CP consistency.
    Unsupported,
    /// The client has more calls than it can serve: `max_waiters` are waiting already, or the wait limit passed
    /// behind its other calls.
    Overloaded,
}

impl ErrorKind {
    /// A stable, lower-case name, as used in metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Unavailable => "unavailable",
            Self::Lost => "lost",
            Self::Denied => "denied",
            Self::Closed => "closed",
            Self::Misconfigured => "misconfigured",
            Self::InvalidInput => "invalid_input",
            Self::Unsupported => "unsupported",
            Self::Overloaded => "overloaded",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Why a guard no longer holds its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// No renewal was acknowledged in time.
    Expired,
    /// The store no longer has the claim: it was evicted, deleted or forgotten.
    Removed,
    /// The lock was held for its `max_hold`.
    MaxHold,
    /// The guard outlasted the grace period of `close`.
    Closed,
}

impl Loss {
    /// A stable, lower-case name, as used in metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Removed => "removed",
            Self::MaxHold => "max_hold",
            Self::Closed => "closed",
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "its lease could not be renewed in time",
            Self::Removed => "its claim was removed from the store",
            Self::MaxHold => "it was held for its max_hold",
            Self::Closed => "its client was closed",
        })
    }
}

/// A failure: a [kind](Self::kind) to match on, and a message that names the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    store: Option<Arc<str>>,
    loss: Option<Loss>,
}

impl Error {
    /// Makes an error. The message must hold no secret.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into(), store: None, loss: None }
    }

    /// Makes an error of kind [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Makes an error of kind [`ErrorKind::Misconfigured`].
    pub fn misconfigured(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Misconfigured, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The configured name of the store concerned, if one is.
    pub fn store(&self) -> Option<&str> {
        self.store.as_deref()
    }

    /// How the lock was lost, for an error of kind [`ErrorKind::Lost`].
    pub fn loss(&self) -> Option<Loss> {
        self.loss
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn lost(lock: impl fmt::Display, loss: Loss) -> Self {
        Self { loss: Some(loss), ..Self::new(ErrorKind::Lost, format_args!("{lock} was lost: {loss}")) }
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }

    pub(crate) fn in_store(mut self, store: &Arc<str>) -> Self {
        self.store.get_or_insert_with(|| store.clone());
        self
    }
}

impl From<Loss> for Error {
    fn from(loss: Loss) -> Self {
        Self::lost("the lock", loss)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.store, self.kind) {
            (Some(store), ErrorKind::Unavailable) => write!(f, "store {store:?} is unavailable: ")?,
            (Some(store), ErrorKind::Denied) => write!(f, "store {store:?} denied access: ")?,
            (Some(store), _) => write!(f, "store {store:?}: ")?,
            (None, _) => {}
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
