//! The calls that have not begun: at most one for each name, with its place in the scheduler's queue and its deadline.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::partition::{Partition, Turn};
use crate::Result;
use crate::backend::kit::shrink;
use crate::runtime::Moment;
use crate::scheduler::{Place, Priority};

/// A call that is to wait.
pub(super) struct Deferred {
    pub(super) began: Moment,
    pub(super) deadline: Moment,
    pub(super) partition: Arc<Partition>,
    pub(super) resume: Resume,
}

/// Begins a call, with its turn if it was given one, or fails it. If it is dropped, the call fails as closed.
pub(super) type Resume = Box<dyn FnOnce(Result<Option<Turn>>) + Send>;

#[derive(Default)]
pub(super) struct Backlog {
    state: Mutex<State>,
    /// Signals that the first deadline is an earlier one.
    pub(super) is_due_sooner: Notify,
}

#[derive(Default)]
struct State {
    calls: HashMap<Arc<str>, (Deferred, Place)>,
    deadlines: BTreeSet<(Moment, Arc<str>)>,
    is_closed: bool,
}

impl Backlog {
    /// Has a call wait for its turn, which should come by `due`. It begins at once if a permit is free after all.
    pub(super) fn push(self: &Arc<Self>, name: Arc<str>, call: Deferred, priority: Priority, due: Moment) {
        let begin = {
            let backlog = self.clone();
            let name = name.clone();
            move |turn: Turn| match backlog.remove(&name) {
                Some(call) => (call.resume)(Ok(Some(turn))),
                None => turn.pass_on(),
            }
        };
        let mut state = self.state.lock();
        let place = if state.is_closed { None } else { call.partition.enqueue_call(priority, due, begin) };
        let Some(place) = place else {
            drop(state);
            return (call.resume)(Ok(None));
        };
        if state.deadlines.first().is_none_or(|(first, _)| call.deadline < *first) {
            self.is_due_sooner.notify_one();
        }
        state.deadlines.insert((call.deadline, name.clone()));
        state.calls.insert(name, (call, place));
    }

    pub(super) fn remove(&self, name: &Arc<str>) -> Option<Deferred> {
        self.state.lock().remove(name)
    }

    /// Takes out a call whose deadline has come, with its name.
    pub(super) fn pop_overdue(&self, now: Moment) -> Option<(Arc<str>, Deferred)> {
        let mut state = self.state.lock();
        let (_, name) = state.deadlines.first().filter(|(deadline, _)| *deadline <= now)?.clone();
        let call = state.remove(&name)?;
        Some((name, call))
    }

    pub(super) fn first_deadline(&self) -> Option<Moment> {
        self.state.lock().deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Drops its calls, and takes no more.
    pub(super) fn close(&self) {
        let closed = State { is_closed: true, ..State::default() };
        let State { calls, .. } = std::mem::replace(&mut *self.state.lock(), closed);
        for (call, place) in calls.values() {
            call.partition.cancel(*place);
        }
    }
}

impl State {
    fn remove(&mut self, name: &Arc<str>) -> Option<Deferred> {
        let (call, place) = self.calls.remove(name)?;
        self.deadlines.remove(&(call.deadline, name.clone()));
        shrink(&mut self.calls);
        call.partition.cancel(place);
        Some(call)
    }
}
