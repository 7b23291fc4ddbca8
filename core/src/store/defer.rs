//! A call with a wait limit may need a turn before it begins: from its store while that is overloaded, or from its route
//! if that has two stores. Until there is one it waits in the [`Backlog`].
//!
//! Most calls of a flood give up before their turn. If each had a task, a line and a claim by then, making and undoing
//! those would leave the client's thread no time for the calls that can be served.
//!
//! The scheduler may change the order of calls, and a line does not. So a name's deferred call begins when another comes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::coop::consume_budget;

use super::backlog::{Backlog, Deferral, Entry, Resume};
use super::{Permits, Store, Turn};
use crate::Error;
use crate::health::{Breaker, Health};
use crate::line::Line;
use crate::runtime::Moment;

/// A call should begin with this much more time than its requests take, or a quarter of its wait if that is less.
/// Otherwise the calls of a flood all begin at their last moment, and any stall makes them fail halfway.
const SLACK: Duration = Duration::from_millis(100);

impl Store {
    pub(super) fn start_backlog(self: &Arc<Self>) {
        let keep = keep_deadlines(Arc::downgrade(self), CloseOnDrop(self.backlog.clone()));
        self.runtime.spawn(self.dispatcher.until_closing(keep));
    }

    /// The permits for the name, if a request would have had to wait for one at some time since its call began.
    pub(crate) fn overloaded_permits(&self, name: &str, began: Moment) -> Option<&Arc<Permits>> {
        Some(&self.dispatcher.partition(name).permits).filter(|permits| permits.was_full_since(began))
    }

    pub(crate) fn breaker_is_closed(&self, name: &str) -> bool {
        self.dispatcher.partition(name).health(Health::breaker) == Breaker::Closed
    }

    /// About how long a request for the name takes.
    pub(crate) fn latency(&self, name: &str) -> Duration {
        self.dispatcher.partition(name).permits.latency()
    }

    /// Whether other calls of this client are in the name's line.
    pub(crate) fn has_calls(&self, name: &str) -> bool {
        self.state.lock().lines.get(name).is_some_and(Line::has_calls)
    }

    /// The call's turn, if one is free. There is none for a call whose time has passed while turns were short.
    pub(crate) fn free_turn(&self, call: &Deferral) -> Option<Turn> {
        if call.deadline <= self.runtime.now() && call.permits.was_full_since(call.began) {
            return None;
        }
        call.permits.free_turn(call.priority())
    }

    /// Has a call wait for its turn. No other call for the name may be deferred.
    pub(crate) fn defer(&self, call: Deferral, resume: Resume) {
        // Beginning calls that are overdue would keep a client's thread that has fallen behind from catching up.
        if call.deadline <= self.runtime.now() {
            return resume(Err(self.overdue_error(&call)));
        }
        let wait = call.deadline - call.began;
        let due = call.began + (wait - SLACK.min(wait / 4));
        self.backlog.push(Entry { call, resume }, due);
    }

    /// Begins the name's deferred call out of turn. Returns whether there was one.
    pub(crate) fn begin_deferred(&self, name: &Arc<str>) -> bool {
        let Some(entry) = self.backlog.remove(name) else { return false };
        (entry.resume)(Ok(None));
        true
    }

    /// The call has asked the store nothing, so it does not count towards the breaker.
    fn overdue_error(&self, call: &Deferral) -> Error {
        let failure = || self.dispatcher.partition(&call.name).failure();
        let closed = self.dispatcher.ensure_open().err();
        let error =
            closed.or_else(|| self.namespace.pause()).or_else(failure).unwrap_or_else(Error::overloaded);
        error.of_lock(&call.name).in_store(&self.name)
    }
}

/// Fails each deferred call at its deadline.
async fn keep_deadlines(store: Weak<Store>, backlog: CloseOnDrop) {
    let backlog = &backlog.0;
    while let Some(store) = store.upgrade() {
        if let Some(Entry { call, resume, .. }) = backlog.pop_overdue(store.runtime.now()) {
            resume(Err(store.overdue_error(&call)));
            // Thousands may be due at once, and the requests that are under way must not wait for them all.
            consume_budget().await;
            continue;
        }
        let runtime = store.runtime.clone();
        drop(store);
        tokio::select! {
            biased;
            () = backlog.is_due_sooner.notified() => {}
            () = runtime.sleep_until(backlog.first_deadline()) => {}
        }
    }
}

/// Ends the calls that are left when the client closes or its runtime shuts down. They have no task that would.
struct CloseOnDrop(Arc<Backlog>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}
