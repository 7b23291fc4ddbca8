//! A part of a store that can fail by itself: the driver of its [`Scheduler`] and its [`Health`].

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::health::{self, Breaker, Health};
use crate::runtime::{Moment, Runtime};
use crate::scheduler::{Place, Priority, Scheduler};

/// How many requests other than renewals and releases a store has under way.
const PERMITS: usize = 256;
/// The least that each of a store's partitions has.
const FEWEST_PERMITS: usize = 16;

pub(super) struct Partition {
    runtime: Runtime,
    state: Mutex<State>,
    /// Signals that the breaker is in another state.
    pub(super) breaker_changed: Notify,
    /// Signals that a call is waiting for the next probe.
    pub(super) probe_wanted: Notify,
}

struct State {
    scheduler: Scheduler<Start>,
    health: Health,
}

/// What waits for a permit.
enum Start {
    Request(oneshot::Sender<()>),
    /// A call that has not begun.
    Call(Box<dyn FnOnce(Turn) + Send>),
}

impl Partition {
    pub(super) fn all(count: usize, breaker_threshold: u32, runtime: &Runtime) -> Vec<Arc<Self>> {
        let count = count.max(1);
        let partition = |_| {
            let scheduler = Scheduler::new((PERMITS / count).max(FEWEST_PERMITS));
            Arc::new(Self {
                runtime: runtime.clone(),
                state: Mutex::new(State { scheduler, health: Health::new(breaker_threshold) }),
                breaker_changed: Notify::new(),
                probe_wanted: Notify::new(),
            })
        };
        (0..count).map(partition).collect()
    }

    /// Waits until a request may be sent. Poll it on the client's thread only, where no permit can be left lying.
    pub(super) async fn permit(self: &Arc<Self>, priority: Priority, deadline: Option<Moment>) -> Permit {
        let mut permit = Permit { partition: self.clone(), priority, place: None };
        let started = {
            let scheduler = &mut self.state.lock().scheduler;
            if scheduler.try_start(priority) {
                return permit;
            }
            let (start, started) = oneshot::channel();
            permit.place =
                Some(scheduler.enqueue(Start::Request(start), priority, deadline, self.runtime.now()));
            started
        };
        let _ = started.await;
        permit.place = None;
        permit
    }

    /// Has `begin` called when it is the call's turn. Returns `None`, and drops it, if there is no need to wait.
    pub(super) fn enqueue_call(
        &self,
        priority: Priority,
        deadline: Moment,
        begin: impl FnOnce(Turn) + Send + 'static,
    ) -> Option<Place> {
        let scheduler = &mut self.state.lock().scheduler;
        let start = Start::Call(Box::new(begin));
        scheduler.is_full().then(|| scheduler.enqueue(start, priority, Some(deadline), self.runtime.now()))
    }

    /// Takes something out of the queue. Returns `false` if it has been given a permit already.
    pub(super) fn cancel(&self, place: Place) -> bool {
        self.state.lock().scheduler.cancel(place)
    }

    /// Gives a permit of this priority to whatever is next.
    fn pass_on(self: &Arc<Self>, priority: Priority) {
        let next = self.state.lock().scheduler.finish(priority, self.runtime.now());
        match next {
            // If that request is being cancelled, its own drop passes the permit on.
            Some(Start::Request(start)) => {
                let _ = start.send(());
            }
            Some(Start::Call(begin)) => begin(Turn { partition: self.clone(), priority }),
            None => {}
        }
    }

    /// Tells the scheduler that a request which was sent at `sent` has been answered.
    pub(super) fn measured(&self, sent: Moment) {
        self.state.lock().scheduler.measured(self.runtime.now() - sent);
    }

    pub(super) fn was_full_since(&self, moment: Moment) -> bool {
        self.state.lock().scheduler.was_full_since(moment)
    }

    pub(super) fn is_full(&self) -> bool {
        self.state.lock().scheduler.is_full()
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.state.lock().scheduler.is_crowded()
    }

    pub(super) fn health<T>(&self, read: impl FnOnce(&Health) -> T) -> T {
        read(&self.state.lock().health)
    }

    /// Gives the health an event. Returns the breaker's state before and after.
    pub(super) fn handle_event(&self, event: health::Event) -> (Breaker, Breaker) {
        let mut state = self.state.lock();
        let before = state.health.breaker();
        state.health.step(event, self.runtime.now());
        let after = state.health.breaker();
        drop(state);
        if before != after {
            self.breaker_changed.notify_waiters();
        }
        (before, after)
    }
}

/// The right to have one request under way. Dropping it passes it on.
pub(super) struct Permit {
    partition: Arc<Partition>,
    priority: Priority,
    /// Set while it is still being waited for.
    place: Option<Place>,
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.place.is_some_and(|place| self.partition.cancel(place)) {
            self.partition.pass_on(self.priority);
        }
    }
}

/// The permit that lets a deferred call begin. The call passes it on unused: being older than all that have not begun,
/// its first claim then gets one of the next.
///
/// Dropping it does nothing, or a runtime that shuts down would go through the whole backlog in one stack of drops.
#[must_use]
pub(crate) struct Turn {
    partition: Arc<Partition>,
    priority: Priority,
}

impl Turn {
    pub(crate) fn pass_on(self) {
        self.partition.pass_on(self.priority);
    }

    /// Passes it on after the usual time of so many requests, for a call that may ask another store first. Passed on at
    /// once, it would let the whole backlog begin meanwhile. It waits for no answer, as that store may be down.
    pub(crate) fn pass_on_after(self, requests: u32) {
        let runtime = self.partition.runtime.clone();
        let latency = self.partition.state.lock().scheduler.latency();
        let usual_time = runtime.sleep(latency.saturating_mul(requests));
        runtime.spawn(async move {
            usual_time.await;
            self.pass_on();
        });
    }
}
