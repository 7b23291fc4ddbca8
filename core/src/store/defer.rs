//! While the scheduler has no permit to give, a call with a wait limit waits in the [`Backlog`], and has not begun.
//!
//! Most calls of a flood give up before their turn. If each had a task, a line and a claim by then, making and undoing
//! those would leave the client's thread no time for the calls that can be served.
//!
//! The scheduler may change the order of calls, and a line does not. So a name's deferred call begins when another comes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::coop::consume_budget;

use super::backlog::{Backlog, Deferral, Entry, Resume};
use super::timeout::Overdue;
use super::{Store, WaitLimit};
use crate::health::{Breaker, Health};

/// A call should begin with this much more time than its requests take, or a quarter of its wait if that is less.
/// Otherwise the calls of a flood all begin at their last moment, and any stall makes them fail halfway.
const SLACK: Duration = Duration::from_millis(100);

impl Store {
    pub(super) fn start_backlog(self: &Arc<Self>) {
        let keep = keep_deadlines(Arc::downgrade(self), CloseOnDrop(self.backlog.clone()));
        self.runtime.spawn(self.dispatcher.until_closing(keep));
    }

    /// Whether a request for the name would have to wait for a permit. With an open breaker it would fail at once.
    pub(crate) fn is_overloaded(&self, name: &str) -> bool {
        let partition = self.dispatcher.partition(name);
        partition.is_full() && partition.health(Health::breaker) == Breaker::Closed
    }

    /// Whether other calls of this client want the name, or are leaving it.
    pub(crate) fn has_line(&self, name: &str) -> bool {
        self.state.lock().lines.contains_key(name)
    }

    /// Has a call wait for its turn. No other call for the name may be deferred.
    pub(crate) fn defer(&self, call: Deferral, resume: Resume) {
        let partition = self.dispatcher.partition(&call.name).clone();
        let wait = call.deadline - call.began;
        let due = call.began + (wait - SLACK.min(wait / 4));
        self.backlog.push(Entry { call, partition, resume }, due);
    }

    /// Begins the name's deferred call out of turn. Returns whether there was one.
    pub(crate) fn begin_deferred(&self, name: &Arc<str>) -> bool {
        let Some(entry) = self.backlog.remove(name) else { return false };
        (entry.resume)(Ok(None));
        true
    }
}

/// Fails each deferred call at its deadline.
async fn keep_deadlines(store: Weak<Store>, backlog: CloseOnDrop) {
    let backlog = &backlog.0;
    while let Some(store) = store.upgrade() {
        if let Some(Entry { call, resume, .. }) = backlog.pop_overdue(store.runtime.now()) {
            let error = store.timeout_error(Overdue {
                name: &call.name,
                wait: WaitLimit::Until(call.deadline),
                began: call.began,
                arrived: call.began,
                was_deferred: true,
            });
            resume(Err(error.in_store(&store.name)));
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
