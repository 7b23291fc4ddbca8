//! The driver of a [`Scheduler`]: it hands out permits to requests, and turns to calls that have not begun.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::runtime::{Moment, Runtime};
use crate::scheduler::{Place, Priority, Scheduler};

/// How long a turn is kept at most. A latency may date from a stall, and is measured again only once calls begin.
const LONGEST_TURN: Duration = Duration::from_millis(250);

pub(crate) struct Permits {
    runtime: Runtime,
    scheduler: Mutex<Scheduler<Start>>,
}

/// What waits for a permit.
enum Start {
    Request(oneshot::Sender<()>),
    /// A call that has not begun.
    Call(Box<dyn FnOnce(Turn) + Send>),
}

impl Permits {
    pub(crate) fn new(count: usize, runtime: &Runtime) -> Arc<Self> {
        Arc::new(Self { runtime: runtime.clone(), scheduler: Mutex::new(Scheduler::new(count)) })
    }

    /// Waits until a request may be sent. Poll it on the client's thread only, where no permit can be left lying.
    pub(super) async fn permit(self: &Arc<Self>, priority: Priority, deadline: Option<Moment>) -> Permit {
        let mut permit = Permit { permits: self.clone(), priority, place: None };
        let started = {
            let mut scheduler = self.scheduler.lock();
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

    /// A call's turn, if a permit is free.
    pub(super) fn free_turn(self: &Arc<Self>, priority: Priority) -> Option<Turn> {
        let is_free = self.scheduler.lock().try_start(priority);
        is_free.then(|| Turn { permits: self.clone(), priority })
    }

    /// Has `begin` called when it is the call's turn. Returns `None`, and drops it, if there is no need to wait.
    pub(super) fn enqueue_call(
        &self,
        priority: Priority,
        deadline: Moment,
        begin: impl FnOnce(Turn) + Send + 'static,
    ) -> Option<Place> {
        let mut scheduler = self.scheduler.lock();
        let start = Start::Call(Box::new(begin));
        scheduler.is_full().then(|| scheduler.enqueue(start, priority, Some(deadline), self.runtime.now()))
    }

    /// Takes something out of the queue. Returns `false` if it has been given a permit already.
    pub(super) fn cancel(&self, place: Place) -> bool {
        self.scheduler.lock().cancel(place)
    }

    /// Gives a permit of this priority to whatever is next.
    fn pass_on(self: &Arc<Self>, priority: Priority) {
        let next = self.scheduler.lock().finish(priority, self.runtime.now());
        match next {
            // If that request is being cancelled, its own drop passes the permit on.
            Some(Start::Request(start)) => {
                let _ = start.send(());
            }
            Some(Start::Call(begin)) => begin(Turn { permits: self.clone(), priority }),
            None => {}
        }
    }

    /// Tells the scheduler that a request which was sent at `sent` has been answered.
    pub(super) fn measured(&self, sent: Moment) {
        self.scheduler.lock().measured(self.runtime.now() - sent);
    }

    pub(crate) fn was_full_since(&self, moment: Moment) -> bool {
        self.scheduler.lock().was_full_since(moment)
    }

    pub(super) fn latency(&self) -> Duration {
        self.scheduler.lock().latency()
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.scheduler.lock().is_crowded()
    }
}

/// The right to have one request under way. Dropping it passes it on.
pub(super) struct Permit {
    permits: Arc<Permits>,
    priority: Priority,
    /// Set while it is still being waited for.
    place: Option<Place>,
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.place.is_some_and(|place| self.permits.cancel(place)) {
            self.permits.pass_on(self.priority);
        }
    }
}

/// The permit that lets a call begin.
///
/// Dropping it does nothing, or a runtime that shuts down would go through the whole backlog in one stack of drops.
#[must_use]
pub(crate) struct Turn {
    permits: Arc<Permits>,
    priority: Priority,
}

impl Turn {
    /// Passes it on unused. Being older than all calls that have not begun, its call then gets one of the next permits.
    pub(crate) fn pass_on(self) {
        self.permits.pass_on(self.priority);
    }

    /// Passes it on after the usual time of so many requests, each of this `latency`. It waits for no answer, as a store
    /// may be down, or the lock busy.
    pub(crate) fn pass_on_after(self, latency: Duration, requests: u32) {
        self.permits.scheduler.lock().measured(latency);
        let runtime = self.permits.runtime.clone();
        let usual_time = runtime.sleep(latency.saturating_mul(requests).min(LONGEST_TURN));
        runtime.spawn(async move {
            usual_time.await;
            self.pass_on();
        });
    }
}
