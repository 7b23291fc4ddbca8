//! The loop that every tool runs on, and one term of work within it.

use std::any::Any;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::backoff::Backoff;
use super::term::{Tenure, Term, WorkOutput};
use crate::name::checked_name;
use crate::{Client, Error, ErrorKind, Guard, Loss, Outcome, Request, Result};

/// What a tool does, over and over.
pub(super) trait Duty {
    /// Gets a lock, works and lets go. Returns how long to pause before the next turn.
    async fn turn(&mut self) -> Result<Duration>;
}

/// How a term ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// The work returned no error, with its lock held, and not because it was asked to.
    Succeeded,
    /// It returned an error, panicked or made no progress.
    Failed,
    /// It was stopped, or lost its lock, through no fault of its own.
    Interrupted,
}

/// This process's part in one singleton, set of partitions or schedule.
#[derive(Debug)]
pub(super) struct Replica {
    pub(super) client: Client,
    pub(super) name: String,
    pub(super) label: Option<String>,
    pub(super) must_progress: Option<Duration>,
    pub(super) stops_by_itself: bool,
    /// How long work may go on once its lock has been called back.
    pub(super) grace: Duration,
    /// Set once the store has done all that the tool needs of it. A refusal after that may pass.
    has_started: AtomicBool,
    /// Set from a failure of the store until its next answer, so that an outage is logged once.
    is_failing: AtomicBool,
}

impl Replica {
    /// Logs from another thread. One task watches over all of a replica's work, and a log that blocked it would keep
    /// it from stopping work whose lock is lost.
    pub(super) fn log(&self, lock: &str, event: impl FnOnce(&str) + Send + 'static) {
        let lock = lock.to_owned();
        self.client.runtime().report(move || event(&lock));
    }

    pub(super) fn new(client: &Client, name: &str) -> Self {
        Self {
            client: client.clone(),
            name: name.into(),
            label: None,
            must_progress: None,
            stops_by_itself: false,
            grace: Duration::from_secs(5),
            has_started: AtomicBool::new(false),
            is_failing: AtomicBool::new(false),
        }
    }

    /// Has `duty` take turns until the client closes, or an error comes that cannot pass.
    pub(super) async fn repeat(&self, mut duty: impl Duty) -> Result<()> {
        checked_name(&self.name)?;
        if self.must_progress == Some(Duration::ZERO) {
            return Err(Error::invalid("must_progress must be above zero"));
        }
        let mut outage = Backoff::for_store();
        loop {
            let pause = match duty.turn().await {
                Ok(pause) => {
                    outage.reset();
                    pause
                }
                Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
                Err(error) => {
                    self.tolerate(error)?;
                    outage.next_pause()
                }
            };
            tokio::select! {
                biased;
                () = self.client.closing() => return Ok(()),
                () = self.client.runtime().sleep(pause) => {}
            }
        }
    }

    /// Logs a failure of the store that may pass, and returns any other.
    pub(super) fn tolerate(&self, error: Error) -> Result<()> {
        let may_pass = match error.kind() {
            ErrorKind::Closed | ErrorKind::InvalidInput | ErrorKind::Unsupported => false,
            ErrorKind::Denied | ErrorKind::Misconfigured => self.has_started.load(Relaxed),
            _ => true,
        };
        if !may_pass {
            return Err(error);
        }
        if !self.is_failing.swap(true, Relaxed) {
            self.log(&self.name, move |name| {
 tracing::warn!(target: "leasehold", lock = ?name, %error, "a service cannot use its store; retrying");
 });
        }
        Ok(())
    }

    /// Notes that the store has done what the tool needs of it.
    pub(super) fn store_works(&self) {
        self.has_started.store(true, Relaxed);
        self.is_failing.store(false, Relaxed);
    }

    /// A request for one of the tool's locks.
    pub(super) fn request(&self, name: &str) -> Request {
        let request = self.client.request(name).must_progress(self.must_progress);
        match &self.label {
            Some(label) => request.label(label),
            None => request,
        }
    }

    /// Waits for the lock of the tool's own name.
    pub(super) async fn lock(&self) -> Result<Guard> {
        // A wait does not tell whether the store has accepted it, and a refusal hours later is not one at the start.
        if !self.has_started.load(Relaxed) {
            match self.request(&self.name).try_acquire().await? {
                Some(guard) => return Ok(guard),
                None => self.store_works(),
            }
        }
        self.request(&self.name).acquire().await
    }

    /// Runs `work` while the lock is held, and drops it if that is lost. The lock stays with the caller.
    pub(super) async fn while_held<T>(
        &self,
        guard: &Guard,
        work: impl Future<Output = T>,
    ) -> Result<T, Loss> {
        if self.stops_by_itself {
            let value = work.await;
            return guard.loss().map_or(Ok(value), Err);
        }
        match guard.share().run(work).await {
            Outcome::Finished(value) => Ok(value),
            Outcome::Cancelled(loss) | Outcome::Late(_, loss) => Err(loss),
        }
    }

    /// Gives `work` a term under the lock, and logs a failure.
    ///
    /// The work is asked to stop when the client closes, and then has the grace of `close`. It is also asked when the
    /// lock is `recalled`, and then has the replica's own.
    pub(super) async fn serve<F: Future<Output: WorkOutput>>(
        &self,
        guard: &Guard,
        recalled: &CancellationToken,
        work: impl FnOnce(Term) -> F,
    ) -> Ending {
        let tenure = Tenure::begin(guard, self.must_progress);
        let term = tenure.term();
        let work = AssertUnwindSafe(async move { work(term).await.failure() }).catch_unwind();
        let grace_is_over = async {
            tokio::select! {
                biased;
                () = self.client.closing() => {}
                () = recalled.cancelled() => {}
                _ = guard.lost() => {}
            }
            tenure.ask_to_stop();
            if self.stops_by_itself {
                return pending().await;
            }
            recalled.cancelled().await;
            self.client.runtime().sleep(self.grace).await;
        };
        let work = async {
            tokio::select! {
                biased;
                () = grace_is_over => None,
                returned = work => Some(returned),
            }
        };
        let failure = match self.while_held(guard, work).await {
            Ok(Some(Ok(None))) if tenure.has_heard_stop() => return Ending::Interrupted,
            Ok(Some(Ok(None))) => return Ending::Succeeded,
            Ok(Some(Ok(Some(error)))) => error,
            Ok(Some(Err(panic))) => format!("it panicked: {}", message_of(&*panic)),
            Ok(None) => format!("it did not stop within {:?}, and was dropped", self.grace),
            Err(Loss::MaxHold) if self.must_progress.is_some() => "it made no progress in time".into(),
            // The loss has been logged.
            Err(_) => return Ending::Interrupted,
        };
        self.log(
            guard.name(),
            move |name| tracing::warn!(target: "leasehold", lock = ?name, "work failed: {failure}"),
        );
        Ending::Failed
    }

    /// Serves one term of work that should go on for ever, and releases the lock. Returns the pause before another.
    pub(super) async fn serve_and_release<F: Future<Output: WorkOutput>>(
        &self,
        guard: Guard,
        recalled: &CancellationToken,
        backoff: &mut Backoff,
        work: impl FnOnce(Term) -> F,
    ) -> Duration {
        let began = self.client.runtime().now();
        let ending = self.serve(&guard, recalled, work).await;
        let lasted = self.client.runtime().now() - began;
        if ending == Ending::Succeeded {
            self.log(guard.name(), |name| tracing::info!(target: "leasehold", lock = ?name, "work ended"));
        }
        // A release that fails goes on in the background.
        let _ = guard.release().await;
        if ending == Ending::Interrupted { Duration::ZERO } else { backoff.pause_after(lasted) }
    }
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
