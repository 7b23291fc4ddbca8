//! Wakes those who wait for a lock that has no queue.

use std::hash::{BuildHasher, RandomState};

use tokio::sync::Notify;

use crate::connection::Listener;

/// Names share bells, so nothing is kept per name. A wrong ring costs one try.
const BELLS: usize = 256;

#[derive(Debug)]
pub(crate) struct Bells {
    bells: Box<[Notify; BELLS]>,
    hasher: RandomState,
}

impl Default for Bells {
    fn default() -> Self {
        Self { bells: Box::new([const { Notify::const_new() }; BELLS]), hasher: RandomState::new() }
    }
}

impl Bells {
    pub(crate) fn of(&self, key: &str) -> &Notify {
        &self.bells[self.hasher.hash_one(key) as usize % BELLS]
    }
}

impl Listener for Bells {
    fn heard(&self, key: &str) {
        self.of(key).notify_waiters();
    }

    fn missed(&self) {
        self.bells.iter().for_each(Notify::notify_waiters);
    }

    /// The other nodes ring too.
    fn reply_lost(&self) {}
}
