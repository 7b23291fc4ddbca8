//! Singletons, partitions and schedules on a test's own store, with paused time.

mod partitions;
#[cfg(feature = "schedule")]
mod schedule;
mod singleton;
mod test_store;

use std::sync::{Arc, Mutex};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// What the work has noted. Its clones are the same.
#[derive(Clone)]
struct Journal<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Journal<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn note(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}
