//! A part of a store that can fail by itself: its [`Permits`], and the driver of its [`Health`].

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::permits::Permits;
use crate::Error;
use crate::health::{self, Breaker, Health};
use crate::runtime::Runtime;

/// How many requests other than renewals and releases a store has under way.
pub(crate) const PERMITS: usize = 256;
/// The least that each of a store's partitions has.
const FEWEST_PERMITS: usize = 16;

pub(super) struct Partition {
    runtime: Runtime,
    pub(super) permits: Arc<Permits>,
    health: Mutex<Health>,
    /// Signals that the breaker is in another state.
    pub(super) breaker_changed: Notify,
    /// Signals that a call is waiting for the next probe.
    pub(super) probe_wanted: Notify,
}

impl Partition {
    pub(super) fn all(count: usize, breaker_threshold: u32, runtime: &Runtime) -> Vec<Arc<Self>> {
        let count = count.max(1);
        let partition = |_| {
            Arc::new(Self {
                runtime: runtime.clone(),
                permits: Permits::new((PERMITS / count).max(FEWEST_PERMITS), runtime),
                health: Mutex::new(Health::new(breaker_threshold)),
                breaker_changed: Notify::new(),
                probe_wanted: Notify::new(),
            })
        };
        (0..count).map(partition).collect()
    }

    pub(super) fn health<T>(&self, read: impl FnOnce(&Health) -> T) -> T {
        read(&self.health.lock())
    }

    /// The error of a partition that is failing.
    pub(super) fn failure(&self) -> Option<Error> {
        self.health.lock().failure().cloned()
    }

    /// Gives the health an event. Returns the breaker's state before and after.
    pub(super) fn handle_event(&self, event: health::Event) -> (Breaker, Breaker) {
        let mut health = self.health.lock();
        let before = health.breaker();
        health.step(event, self.runtime.now());
        let after = health.breaker();
        drop(health);
        if before != after {
            self.breaker_changed.notify_waiters();
        }
        (before, after)
    }
}
