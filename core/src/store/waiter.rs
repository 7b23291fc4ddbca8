//! One call for a lock in one store, as it stands in its name's line.

use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Result;
use crate::claim::{Claim, Limit};
use crate::ledger::{Role, Scope};
use crate::line;
use crate::runtime::Moment;
use crate::telemetry::RouteMetrics;

/// How long a call waits for a busy lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitLimit {
    /// Not at all. The store has one `request_timeout` to answer.
    Try,
    Until(Moment),
    Unlimited,
}

impl WaitLimit {
    pub(crate) fn deadline(self) -> Option<Moment> {
        if let Self::Until(deadline) = self { Some(deadline) } else { None }
    }
}

/// A hash of a name and of the task that called for it, to notice a task that waits for itself.
pub(crate) type Taker = NonZeroU64;

/// What a call wants of a store.
#[derive(Clone)]
pub(crate) struct StoreCall {
    pub(crate) name: Arc<str>,
    pub(crate) scope: Arc<Scope>,
    pub(crate) role: Role,
    pub(crate) limit: Limit,
    pub(crate) wait: WaitLimit,
    /// When the user's call began, which may have taken other claims since.
    pub(crate) began: Moment,
    /// That call needed a turn, of this store or another, while those were short.
    pub(crate) was_deferred: bool,
    /// How many requests that call has yet to make in a row, if no lock is busy.
    pub(crate) requests_left: u32,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) taker: Taker,
    pub(crate) metrics: Arc<RouteMetrics>,
}

pub(super) struct Waiter {
    pub(super) call: StoreCall,
    /// Rises from waiter to waiter.
    pub(super) number: u64,
    /// When the call came to this store.
    pub(super) arrived: Moment,
    pub(super) progress: Mutex<Progress>,
    changed: Notify,
}

#[derive(Default)]
pub(super) struct Progress {
    /// What the line has answered, until the call takes it.
    answer: Option<Result<Arc<Claim>>>,
    pub(super) has_ended: bool,
    /// It has had to wait for the lock, and counts towards `max_waiters`.
    pub(super) is_waiting: bool,
    /// When a claim of its own was first given a permit.
    pub(super) first_sent: Option<Moment>,
    /// How many of its claims in a row were of no use as soon as they were placed.
    pub(super) void_claims: u32,
}

impl Waiter {
    pub(super) fn new(call: StoreCall, number: u64, arrived: Moment) -> Self {
        Self { call, number, arrived, progress: Mutex::default(), changed: Notify::new() }
    }

    /// Returns `false` if the call has ended or has an answer, so that a granted claim must be released.
    pub(super) fn answer(&self, answer: Result<Arc<Claim>>) -> bool {
        let mut progress = self.progress.lock();
        if progress.has_ended || progress.answer.is_some() {
            return false;
        }
        progress.answer = Some(answer);
        drop(progress);
        self.changed.notify_waiters();
        true
    }

    pub(super) async fn answered(&self) -> Result<Arc<Claim>> {
        self.until(|progress| progress.answer.take()).await
    }

    /// Returns a granted claim that the call has not taken, and whether it was counted as waiting.
    pub(super) fn end(&self) -> (Option<Arc<Claim>>, bool) {
        let mut progress = self.progress.lock();
        progress.has_ended = true;
        let left = (progress.answer.take().and_then(Result::ok), progress.is_waiting);
        drop(progress);
        self.changed.notify_waiters();
        left
    }

    pub(super) async fn ended(&self) {
        self.until(|progress| progress.has_ended.then_some(())).await;
    }

    async fn until<T>(&self, look: impl Fn(&mut Progress) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            let found = look(&mut self.progress.lock());
            match found {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }
}

impl line::Call for Arc<Waiter> {
    fn number(&self) -> u64 {
        self.number
    }

    fn limit(&self) -> Limit {
        self.call.limit
    }

    fn waits(&self) -> bool {
        self.call.wait != WaitLimit::Try
    }

    fn is_like(&self, other: &Self) -> bool {
        self.call.limit == other.call.limit
            && self.waits() == other.waits()
            && self.call.label == other.call.label
            && self.call.role == other.call.role
    }
}
