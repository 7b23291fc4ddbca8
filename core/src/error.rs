//! The one error type, and the reasons for which a lock is lost.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// The result of every fallible leasehold call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms that a caller can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The store confirmed that others hold or await the lock, or that its work is [not due](Error::due_in).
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
    /// The process has more calls than it can serve: `max_waiters` are waiting already, or the wait limit passed
    /// behind its other calls or before the call was polled for its grant.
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
pub struct Error(Box<Parts>);

/// Boxed, as every future on the way of a call has room for an error, and a flood has thousands of each.
#[derive(Clone, Debug)]
struct Parts {
    kind: ErrorKind,
    message: Arc<str>,
    store: Option<Arc<str>>,
    lock: Option<Arc<str>>,
    loss: Option<Loss>,
    due_in: Option<Duration>,
    paused_for: Option<Duration>,
    after_work: bool,
    is_server_full: bool,
    source: Option<Arc<Source>>,
}

/// It is only ever read, so a panic cannot leave it half changed.
type Source = AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>;

impl Error {
    /// Makes an error. The message must hold no secret.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Parts {
            kind,
            message: message.to_string().into(),
            store: None,
            lock: None,
            loss: None,
            due_in: None,
            paused_for: None,
            after_work: false,
            is_server_full: false,
            source: None,
        }))
    }

    /// Gives it a [source](std::error::Error::source), which must hold no secret either.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.0.source = Some(Arc::new(AssertUnwindSafe(source.into())));
        self
    }

    /// Makes an error of kind [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Makes the error of a server that has no connection to spare. It is of kind [`ErrorKind::Unavailable`], but a
    /// call for a lock goes on trying for as long as it would wait for the lock.
    pub fn server_full(message: impl fmt::Display) -> Self {
        let mut error = Self::unavailable(message);
        error.0.is_server_full = true;
        error
    }

    /// Whether it was made by [`server_full`](Self::server_full).
    #[doc(hidden)]
    pub fn is_server_full(&self) -> bool {
        self.0.is_server_full
    }

    /// Makes an error of kind [`ErrorKind::Misconfigured`].
    pub fn misconfigured(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Misconfigured, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The configured name of the store concerned, if one is.
    pub fn store(&self) -> Option<&str> {
        self.0.store.as_deref()
    }

    /// The name of the lock concerned, if one is.
    pub fn lock(&self) -> Option<&str> {
        self.0.lock.as_deref()
    }

    /// Whether the whole call, its work included, is safe to repeat and may then succeed: no lock was granted, so no
    /// work ran, and the cause can pass by itself.
    ///
    /// It is `false` for every error that can follow work, which may have committed, and for work that is not due.
    pub fn is_retryable(&self) -> bool {
        let passes = matches!(self.0.kind, ErrorKind::Busy | ErrorKind::Unavailable | ErrorKind::Overloaded);
        passes && !self.0.after_work && self.0.due_in.is_none()
    }

    /// When the work is due again, if it was skipped because it runs [once per period](crate::Request::once_per).
    pub fn due_in(&self) -> Option<Duration> {
        self.0.due_in
    }

    /// How much longer the store grants nothing, if the call failed because it has lost data.
    pub fn paused_for(&self) -> Option<Duration> {
        self.0.paused_for
    }

    /// How the lock was lost, for an error of kind [`ErrorKind::Lost`].
    pub fn loss(&self) -> Option<Loss> {
        self.0.loss
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is closed")
    }

    pub(crate) fn busy(name: &str) -> Self {
        Self::new(ErrorKind::Busy, format_args!("lock {name:?} is busy"))
    }

    pub(crate) fn no_answer_within(limit: Duration) -> Self {
        Self::unavailable(format_args!("no answer within {limit:?}"))
    }

    pub(crate) fn overloaded() -> Self {
        const MESSAGE: &str = "the call's time was up before its turn among this client's other calls";
        // Made once, as the client's thread gives it to most calls of a flood.
        static ERROR: LazyLock<Error> = LazyLock::new(|| Error::new(ErrorKind::Overloaded, MESSAGE));
        ERROR.clone()
    }

    pub(crate) fn paused(cause: &str, left: Duration) -> Self {
        let message = format_args!(
            "it has lost data ({cause}), so it is paused for another {:.1} s, until every lost lease has ended; \
             `leasehold resume` ends this pause, and `after_data_loss = \"grant\"` turns pauses off",
            left.as_secs_f64()
        );
        let mut error = Self::unavailable(message);
        error.0.paused_for = Some(left);
        error
    }

    /// Why a task on the client's thread gave no answer. Only the end of that thread cancels one.
    pub(crate) fn of_task(failure: tokio::task::JoinError) -> Self {
        if failure.is_cancelled() { Self::closed() } else { Self::unavailable(failure) }
    }

    /// `cause` is why the last renewal failed.
    pub(crate) fn lost(lock: Option<&Arc<str>>, loss: Loss, cause: Option<Self>) -> Self {
        let what = lock.map_or_else(|| "the lock".into(), |name| format!("lock {name:?}"));
        let why = cause.as_ref().map(|cause| format!("; the last renewal failed: {}", cause.message()));
        let mut error =
            Self::new(ErrorKind::Lost, format_args!("{what} was lost: {loss}{}", why.unwrap_or_default()));
        error.0.lock = lock.cloned();
        error.0.loss = Some(loss);
        error.0.after_work = true;
        cause.into_iter().fold(error, Self::with_source)
    }

    pub(crate) fn not_due(name: &str, age: Duration, host: &str, due_in: Duration) -> Self {
        let ago = age.as_secs();
        let again = due_in.as_secs();
        let message = if due_in.is_zero() {
            format!("{name:?} ran on {host:?} while this call waited")
        } else {
            format!("{name:?} ran {ago} s ago on {host:?}, and is due again in {again} s")
        };
        let mut error = Self::new(ErrorKind::Busy, message);
        error.0.due_in = Some(due_in);
        error
    }

    /// Says what was being done.
    pub(crate) fn during(mut self, task: impl fmt::Display) -> Self {
        self.0.message = format!("{task}: {}", self.0.message).into();
        self
    }

    pub(crate) fn of_lock(mut self, name: &Arc<str>) -> Self {
        self.0.lock = Some(name.clone());
        self
    }

    pub(crate) fn after_work(mut self) -> Self {
        self.0.after_work = true;
        self
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        self.0.kind == ErrorKind::Unavailable
    }

    pub(crate) fn in_store(mut self, store: &Arc<str>) -> Self {
        self.0.store.get_or_insert_with(|| store.clone());
        self
    }
}

impl From<Loss> for Error {
    fn from(loss: Loss) -> Self {
        Self::lost(None, loss, None)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.store, self.0.kind) {
            (Some(store), ErrorKind::Unavailable) => write!(f, "store {store:?} is unavailable: ")?,
            (Some(store), ErrorKind::Denied) => write!(f, "store {store:?} denied access: ")?,
            (Some(store), _) => write!(f, "store {store:?}: ")?,
            (None, _) => {}
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_ref().map(|source| &*source.0 as _)
    }
}
