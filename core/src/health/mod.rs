//! Whether a partition answers, as a pure state machine: its last failure, and its circuit breaker.
//!
//! ```text
//!            calls fail, and no request has            the probe fails, or is silent
//!   Closed ─────────────────────────────────▶ Suspect ───────────────────────────────▶ Open
//!     │ ▲                                        │                                     ▲ │
//!     │ └─────────── a request is answered ──────┴─────────────────────────────────────┼─┘
//!     └───────────── calls fail, and so has a request ─────────────────────────────────┘
//! ```

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use crate::runtime::Moment;
use crate::{Error, Result};

/// For how long one claim that has spent its retries speaks for those behind it.
const JUST_NOW: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Breaker {
    Closed,
    /// Calls have timed out, which may only mean that their limits were too short. A probe will tell.
    Suspect,
    /// New calls fail fast.
    Open,
}

#[derive(Debug)]
pub(crate) enum Event {
    /// A request has ended. Any answer, a refusal too, shows that the store is there.
    Request(Option<Error>),
    /// The same for a renewal or a release. It leaves the breaker alone, since a backend may answer those without
    /// the store once a lease has ended.
    Upkeep(Option<Error>),
    /// A user's call has ended as unavailable.
    CallFailed,
    /// The probe has failed, or has had enough time.
    ProbeFailed,
    RetriesSpent(SpentRetries),
}

/// The last attempt to place a claim, after which its retries were spent.
#[derive(Clone, Debug)]
pub(crate) struct SpentRetries {
    pub(crate) attempt_began: Moment,
    pub(crate) error: Error,
    /// The claim's name, if others were queued for it, so that it was retried for a quarter of the TTL.
    pub(crate) queued_for: Option<Arc<str>>,
}

#[derive(Debug)]
pub(crate) struct Health {
    /// After how many failed calls in a row the breaker opens, or 0 for never.
    threshold: u32,
    breaker: Breaker,
    failed_calls: u32,
    /// Why the latest request was not answered, if it was not, and when.
    failure: Option<(Error, Moment)>,
    /// When the latest request other than a renewal or a release was answered.
    answered_at: Moment,
    spent_retries: Option<(SpentRetries, Moment)>,
}

/// The error of a request that the store has not answered.
pub(crate) fn outage<T>(result: &Result<T>) -> Option<Error> {
    result.as_ref().err().filter(|error| error.is_unavailable()).cloned()
}

impl Health {
    pub(crate) fn new(threshold: u32) -> Self {
        Self {
            threshold,
            breaker: Breaker::Closed,
            failed_calls: 0,
            failure: None,
            answered_at: Moment::START,
            spent_retries: None,
        }
    }

    pub(crate) fn step(&mut self, event: Event, now: Moment) {
        match event {
            Event::Request(None) => *self = Self { answered_at: now, ..Self::new(self.threshold) },
            Event::Request(failure) | Event::Upkeep(failure) => {
                self.failure = failure.map(|error| (error, now))
            }
            Event::CallFailed => {
                self.failed_calls = self.failed_calls.saturating_add(1);
                if self.breaker == Breaker::Closed && (1..=self.failed_calls).contains(&self.threshold) {
                    self.breaker = if self.failure.is_some() { Breaker::Open } else { Breaker::Suspect };
                }
            }
            Event::ProbeFailed if self.breaker == Breaker::Suspect => self.breaker = Breaker::Open,
            Event::ProbeFailed => {}
            Event::RetriesSpent(spent) => self.spent_retries = Some((spent, now)),
        }
    }

    pub(crate) fn breaker(&self) -> Breaker {
        self.breaker
    }

    /// Why the latest request was not answered, if it was not.
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref().map(|(error, _)| error)
    }

    /// The same, if that was no longer ago than `age`.
    pub(crate) fn failure_within(&self, age: Duration, now: Moment) -> Option<&Error> {
        self.failure.as_ref().filter(|(_, at)| now - *at <= age).map(|(error, _)| error)
    }

    pub(crate) fn answered_at(&self) -> Moment {
        self.answered_at
    }

    /// The error that a claim can fail with unsent, because another has just spent its retries on an attempt that
    /// began after this one's call did. Otherwise each call that is in line for a dead store would retry in turn.
    ///
    /// A call that `is_queued` behind a holder is owed longer retries, so only another of its name speaks for it.
    pub(crate) fn shared_failure(
        &self,
        name: &str,
        is_queued: bool,
        began: Moment,
        now: Moment,
    ) -> Option<&Error> {
        let (spent, at) = self.spent_retries.as_ref()?;
        let was_as_patient = !is_queued || spent.queued_for.as_deref() == Some(name);
        (began < spent.attempt_began && now - *at < JUST_NOW && was_as_patient).then_some(&spent.error)
    }
}
