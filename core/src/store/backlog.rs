//! While the scheduler has no permit to give, a call with a wait limit waits there before it begins.
//!
//! Most calls of a flood give up before their turn. If each had a task, a line and a claim by then, making and undoing
//! those would leave the client's thread no time for the calls that can be served.
//!
//! Only a call that is alone on its name waits here. The scheduler may change the order of calls, and a line does not.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::coop::consume_budget;

use super::partition::Turn;
use super::{Store, WaitLimit};
use crate::Result;
use crate::backend::kit::shrink;
use crate::health::{Breaker, Health};
use crate::runtime::Moment;
use crate::scheduler::{Place, Priority};

/// What the backlog knows of a call.
pub(crate) struct Deferral {
    /// Of its first lock.
    pub(crate) name: Arc<str>,
    pub(crate) began: Moment,
    pub(crate) deadline: Moment,
    /// How many requests in a row it will make.
    pub(crate) requests: u32,
}

/// Begins a call, with its turn if it was given one, or fails it.
type Resume = Box<dyn FnOnce(Result<Option<Turn>>) + Send>;

struct Deferred {
    began: Moment,
    deadline: Moment,
    place: Place,
    resume: Resume,
}

#[derive(Default)]
pub(super) struct Backlog {
    state: Mutex<State>,
    /// Signals that the first deadline is an earlier one, or that no call is left.
    changed: Notify,
}

#[derive(Default)]
struct State {
    calls: HashMap<Arc<str>, Deferred>,
    deadlines: BTreeSet<(Moment, Arc<str>)>,
    /// A task is keeping the deadlines.
    is_watched: bool,
}

impl Store {
    /// Whether a request for the name would have to wait for a permit. With an open breaker it would fail at once.
    pub(crate) fn is_overloaded(&self, name: &str) -> bool {
        let partition = self.dispatcher.partition(name);
        partition.is_full() && partition.health(Health::breaker) == Breaker::Closed
    }

    /// Whether other calls of this client want the name, or are leaving it.
    pub(crate) fn has_line(&self, name: &str) -> bool {
        self.state.lock().lines.contains_key(name)
    }

    /// Has a call wait for its turn. No other call for the name may be waiting.
    pub(crate) fn defer(self: &Arc<Self>, call: Deferral, resume: Resume) {
        let Deferral { name, began, deadline, requests } = call;
        let priority = Priority::Call { began, requests_left: requests };
        let begin = {
            let store = self.clone();
            let name = name.clone();
            move |turn: Turn| match store.take_deferred(&name) {
                Some(call) => (call.resume)(Ok(Some(turn))),
                None => drop(turn.into_permit()),
            }
        };
        let mut backlog = self.backlog.state.lock();
        let Some(place) = self.dispatcher.partition(&name).enqueue_call(priority, deadline, begin) else {
            drop(backlog);
            return resume(Ok(None));
        };
        if backlog.deadlines.first().is_none_or(|(first, _)| deadline < *first) {
            self.backlog.changed.notify_one();
        }
        backlog.deadlines.insert((deadline, name.clone()));
        backlog.calls.insert(name, Deferred { began, deadline, place, resume });
        if !std::mem::replace(&mut backlog.is_watched, true) {
            self.runtime.spawn(self.clone().keep_deadlines());
        }
    }

    /// Begins the name's deferred call out of turn, as another has come behind it. Returns whether there was one.
    pub(crate) fn begin_deferred(&self, name: &Arc<str>) -> bool {
        let Some(call) = self.take_deferred(name) else { return false };
        (call.resume)(Ok(None));
        true
    }

    fn take_deferred(&self, name: &Arc<str>) -> Option<Deferred> {
        let mut backlog = self.backlog.state.lock();
        if backlog.calls.is_empty() {
            return None;
        }
        let call = backlog.calls.remove(name)?;
        backlog.deadlines.remove(&(call.deadline, name.clone()));
        shrink(&mut backlog.calls);
        if backlog.calls.is_empty() {
            self.backlog.changed.notify_one();
        }
        drop(backlog);
        self.dispatcher.partition(name).cancel(call.place);
        Some(call)
    }

    /// Fails each call at its deadline, or when the client closes. It ends when no call is left.
    async fn keep_deadlines(self: Arc<Self>) {
        loop {
            let first = {
                let mut backlog = self.backlog.state.lock();
                backlog.is_watched = !backlog.deadlines.is_empty();
                backlog.deadlines.first().cloned()
            };
            let Some((deadline, name)) = first else { return };
            let is_open = self.dispatcher.ensure_open();
            if is_open.is_ok() && self.runtime.now() < deadline {
                tokio::select! {
                    biased;
                    () = self.backlog.changed.notified() => {}
                    () = self.dispatcher.closing.cancelled() => {}
                    () = self.runtime.sleep_until(Some(deadline)) => {}
                }
            } else if let Some(Deferred { began, resume, .. }) = self.take_deferred(&name) {
                let timed_out = || self.timeout_error(&name, WaitLimit::Until(deadline), began, began);
                resume(Err(is_open.err().unwrap_or_else(timed_out).in_store(&self.name)));
                // Thousands may be due at once, and the requests that are under way must not wait for them all.
                consume_budget().await;
            }
        }
    }
}
