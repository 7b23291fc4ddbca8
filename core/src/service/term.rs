//! What work is given, and what it returns.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::{Guard, Token};

/// One spell of work under a lock, for a singleton, a partition or a tick. Its clones are the same term.
///
/// The term ends when the work returns or is dropped, whatever clones are left.
#[derive(Clone, Debug)]
pub struct Term(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    guard: Guard,
    must_progress: Option<Duration>,
    stop: CancellationToken,
    /// Set once the work has learnt that it is asked to stop.
    has_heard_stop: AtomicBool,
}

impl Term {
    /// The fencing token, which is above that of every earlier term of the same lock.
    pub fn token(&self) -> Token {
        self.0.guard.token()
    }

    /// Resolves when the work is asked to stop. It should then return soon, or it is dropped. Cancelling this
    /// changes nothing.
    pub async fn stopping(&self) {
        self.0.stop.cancelled().await;
        self.0.has_heard_stop.store(true, Relaxed);
    }

    /// Whether the work is asked to stop, or has lost its lock. It needs no network. Once true, it stays so.
    pub fn is_stopping(&self) -> bool {
        let is_stopping = self.0.stop.is_cancelled() || !self.0.guard.is_held();
        self.0.has_heard_stop.fetch_or(is_stopping, Relaxed);
        is_stopping
    }

    /// Says that the work makes progress, for `must_progress`. It needs no network.
    pub fn beat(&self) {
        if let Some(limit) = self.0.must_progress {
            self.0.guard.limit_hold(limit);
        }
    }

    /// The lock, for work that must be stopped ahead of a loss.
    #[doc(hidden)]
    pub fn guard(&self) -> &Guard {
        &self.0.guard
    }
}

/// The giver's side of a [`Term`]. To drop it ends the term.
pub(super) struct Tenure(Term);

impl Tenure {
    pub(super) fn begin(guard: &Guard, must_progress: Option<Duration>) -> Self {
        let term = Term(Arc::new(Shared {
            guard: guard.share(),
            must_progress,
            stop: CancellationToken::new(),
            has_heard_stop: AtomicBool::new(false),
        }));
        term.beat();
        Self(term)
    }

    pub(super) fn term(&self) -> Term {
        self.0.clone()
    }

    pub(super) fn ask_to_stop(&self) {
        self.0.0.stop.cancel();
    }

    pub(super) fn has_heard_stop(&self) -> bool {
        self.0.0.has_heard_stop.load(Relaxed)
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.ask_to_stop();
        // A clone that the work has left behind, as in a task that it spawned, must not keep the lock.
        if Arc::strong_count(&self.0.0) > 1 {
            self.0.0.guard.limit_hold(Duration::ZERO);
        }
    }
}

/// What work may return: `()`, or a `Result` whose error can be logged.
pub trait WorkOutput {
    /// Why the work failed, if it did.
    fn failure(self) -> Option<String>;
}

impl WorkOutput for () {
    fn failure(self) -> Option<String> {
        None
    }
}

impl<T, E: fmt::Display> WorkOutput for Result<T, E> {
    fn failure(self) -> Option<String> {
        self.err().map(|error| format!("{error:#}"))
    }
}
