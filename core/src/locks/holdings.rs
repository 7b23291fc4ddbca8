//! The locks that one owner has.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Its holds, `H`, by name. They end with their last guards, and not with this.
pub(crate) struct Holdings<H> {
    pub(super) holds: Mutex<HashMap<Arc<str>, Weak<H>>>,
    pub(super) gained: Notify,
}

impl<H> Holdings<H> {
    pub(super) fn new() -> Self {
        Self { holds: Mutex::default(), gained: Notify::new() }
    }

    pub(super) fn find(&self, name: &str) -> Option<Arc<H>> {
        self.holds.lock().get(name)?.upgrade()
    }

    /// Keeps `hold`, unless another is there to be returned.
    pub(super) fn find_or_keep(&self, name: &Arc<str>, hold: &Arc<H>) -> Option<Arc<H>> {
        let mut holds = self.holds.lock();
        let other = holds.get(name).and_then(Weak::upgrade);
        if other.is_none() {
            holds.insert(name.clone(), Arc::downgrade(hold));
            drop(holds);
            self.gained.notify_waiters();
        }
        other
    }

    pub(super) fn forget(&self, name: &str) {
        let mut holds = self.holds.lock();
        if holds.get(name).is_some_and(|hold| hold.strong_count() == 0) {
            holds.remove(name);
        }
    }

    /// Whether the owner has the lock. Unlike [`find`](Self::find), it never has the last guard, and so ends none.
    pub(super) fn has(&self, name: &str) -> bool {
        self.holds.lock().get(name).is_some_and(|hold| hold.strong_count() > 0)
    }
}
