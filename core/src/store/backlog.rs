//! The calls that have not begun: at most one for each name, with its place in the scheduler's queue and its deadline.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::permits::{Permits, Turn};
use crate::Result;
use crate::backend::kit::shrink;
use crate::runtime::Moment;
use crate::scheduler::{Place, Priority};

/// What a store must know of a call to defer it.
pub(crate) struct Deferral {
    /// Of its first lock.
    pub(crate) name: Arc<str>,
    pub(crate) began: Moment,
    pub(crate) deadline: Moment,
    /// How many requests in a row it will make.
    pub(crate) requests: u32,
    /// Where its turn comes from.
    pub(crate) permits: Arc<Permits>,
}

impl Deferral {
    pub(super) fn priority(&self) -> Priority {
        Priority::Call { began: self.began, requests_left: self.requests }
    }
}

/// A call in the backlog.
pub(super) struct Entry {
    pub(super) call: Deferral,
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
    entries: HashMap<Arc<str>, (Entry, Place)>,
    deadlines: BTreeSet<(Moment, Arc<str>)>,
    is_closed: bool,
}

impl Backlog {
    /// Has a call wait for its turn, which should come by `due`. It begins at once if a permit is free after all.
    pub(super) fn push(self: &Arc<Self>, entry: Entry, due: Moment) {
        let Deferral { ref name, deadline, .. } = entry.call;
        let begin = {
            let backlog = self.clone();
            let name = name.clone();
            move |turn: Turn| match backlog.remove(&name) {
                Some(entry) => (entry.resume)(Ok(Some(turn))),
                None => turn.pass_on(),
            }
        };
        let priority = entry.call.priority();
        let mut state = self.state.lock();
        let place =
            if state.is_closed { None } else { entry.call.permits.enqueue_call(priority, due, begin) };
        let Some(place) = place else {
            drop(state);
            return (entry.resume)(Ok(None));
        };
        if state.deadlines.first().is_none_or(|(first, _)| deadline < *first) {
            self.is_due_sooner.notify_one();
        }
        state.deadlines.insert((deadline, name.clone()));
        state.entries.insert(name.clone(), (entry, place));
    }

    pub(super) fn remove(&self, name: &str) -> Option<Entry> {
        let mut state = self.state.lock();
        if state.entries.is_empty() { None } else { state.remove(name) }
    }

    /// Takes out a call whose deadline has come.
    pub(super) fn pop_overdue(&self, now: Moment) -> Option<Entry> {
        let mut state = self.state.lock();
        let (_, name) = state.deadlines.first().filter(|(deadline, _)| *deadline <= now)?.clone();
        state.remove(&name)
    }

    pub(super) fn first_deadline(&self) -> Option<Moment> {
        self.state.lock().deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Drops its calls, and takes no more.
    pub(super) fn close(&self) {
        let closed = State { is_closed: true, ..State::default() };
        let State { entries, .. } = std::mem::replace(&mut *self.state.lock(), closed);
        for (entry, place) in entries.values() {
            entry.call.permits.cancel(*place);
        }
    }
}

impl State {
    fn remove(&mut self, name: &str) -> Option<Entry> {
        let (name, (entry, place)) = self.entries.remove_entry(name)?;
        self.deadlines.remove(&(entry.call.deadline, name));
        shrink(&mut self.entries);
        entry.call.permits.cancel(place);
        Some(entry)
    }
}
