//! Which of this client's claims has which key.
//!
//! Keys are used again: etcd keeps every deleted key in its index until a compaction, and a read of a queue steps
//! over all of them. That is safe only while no earlier request on the key can still arrive. So each key belongs
//! to a *series*, and a write with an unknown outcome ends the series: none of its keys is handed out again. So does a
//! broken connection, as a cluster that was restored meanwhile has keys again that this client has deleted.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use leasehold_core::backend::kit::ClaimTable;
use leasehold_core::backend::{Claim, Moment};
use parking_lot::Mutex;

use crate::error::Failure;
use crate::history::History;
use crate::layout::{Key, KeySuffix, series_in};
use crate::lease::Lease;

/// How many keys a name has for use again. A claim that finds them all taken gets a key of its own.
const REUSED_SLOTS: u64 = 32;

/// A claim that is in the store, or may be.
pub(crate) struct Entry {
    pub key: Key,
    pub lease: Arc<Lease>,
    pub place: Option<Place>,
    /// The end of the lease that the claim was last confirmed with.
    pub until: Moment,
    /// Writes that may yet arrive. A put would bring a removed key back, at the end of the queue.
    pub unanswered: u32,
    pub released: bool,
}

impl Entry {
    /// The key of a lost claim is swept once its last confirmed lease is over.
    pub fn confirm(&mut self, claim: &Claim, sent: Moment) {
        claim.confirm(sent, self.lease.ttl);
        if claim.loss().is_none() {
            self.until = self.until.max(sent + self.lease.ttl);
        }
    }
}

/// Where a claim entered its queue.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub revision: i64,
    /// The queue's length with it, if known.
    pub length: Option<usize>,
}

/// The key to put for a claim.
pub(crate) struct Assignment {
    pub key: Key,
    /// The key was never sent for this claim, so the put creates it.
    pub is_new: bool,
    /// The claim's earlier key, on a lease that is no longer in use.
    pub replaces: Option<Key>,
}

pub(crate) struct Claims {
    table: ClaimTable<Entry>,
    /// Locked after the table, if both are.
    keys: Mutex<Keys>,
    history: Arc<History>,
}

#[derive(Default)]
struct Keys {
    /// The keys that must not be swept or handed out, and whether each is exclusive and joined a short queue.
    owned: BTreeMap<Key, bool>,
    /// How many keys were left to the sweep.
    disowned: u64,
    extra_slots: u64,
}

impl Keys {
    fn hand_out(&mut self, claim: &Claim, queue: &str, lease: i64, series: u64) -> Key {
        let key_at = |slot| KeySuffix { lease, series, slot }.key(queue, claim.limit());
        let key =
            (0..REUSED_SLOTS).map(key_at).find(|key| !self.owned.contains_key(key)).unwrap_or_else(|| {
                self.extra_slots += 1;
                key_at(REUSED_SLOTS + self.extra_slots)
            });
        self.owned.insert(key.clone(), false);
        key
    }
}

impl Claims {
    pub fn new(history: Arc<History>) -> Self {
        Self { table: ClaimTable::default(), keys: Mutex::default(), history }
    }

    /// The series that new keys belong to.
    fn series(&self, keys: &Keys) -> u64 {
        keys.disowned + self.history.progress().doubts
    }

    pub fn with<T>(&self, claim: &Claim, visit: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.table.with(claim.id(), visit)
    }

    /// Passes over a claim whose release has begun: its key is gone for a good reason.
    pub fn with_live<T>(&self, claim: &Claim, visit: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.with(claim, |entry| (!entry.released).then(|| visit(entry))).flatten()
    }

    /// Notes a put that is about to be sent.
    pub fn assign(&self, claim: &Claim, queue: &str, lease: &Arc<Lease>) -> Assignment {
        let repeat = |entry: &mut Entry| {
            if entry.lease.id != lease.id {
                return None;
            }
            entry.unanswered += 1;
            entry.until = lease.end();
            Some(Assignment { key: entry.key.clone(), is_new: false, replaces: None })
        };
        let replaces = match self.with(claim, repeat) {
            Some(Some(repeated)) => return repeated,
            // The old key is not moved to the new lease: the old one may be unsealed, and a late put would move it back.
            Some(None) => self.table.remove(claim.id()).inspect(|old| self.disown(old)).map(|old| old.key),
            None => None,
        };
        let key = {
            let mut keys = self.keys.lock();
            let series = self.series(&keys);
            keys.hand_out(claim, queue, lease.id, series)
        };
        let entry = Entry {
            key: key.clone(),
            lease: lease.clone(),
            place: None,
            until: lease.end(),
            unanswered: 1,
            released: false,
        };
        self.table.insert(claim.id(), entry);
        Assignment { key, is_new: true, replaces }
    }

    /// Notes that a write has ended, with this failure or none.
    pub fn settle(&self, claim: &Claim, failure: Option<&Failure>) {
        if !failure.is_some_and(Failure::may_have_applied) {
            self.with(claim, |entry| entry.unanswered = entry.unanswered.saturating_sub(1));
        }
    }

    /// For a claim whose key is known to be absent.
    pub fn forget(&self, claim: &Claim) {
        match self.table.remove(claim.id()) {
            Some(entry) if entry.unanswered == 0 => {
                self.keys.lock().owned.remove(&entry.key);
            }
            Some(entry) => self.disown(&entry),
            None => {}
        }
    }

    /// Frees the key of a claim whose put was refused, unless an earlier put may have placed it.
    pub fn forget_if_absent(&self, claim: &Claim) {
        if self.with(claim, |entry| entry.place.is_none() && entry.unanswered == 0) == Some(true) {
            self.forget(claim);
        }
    }

    /// Notes that an exclusive claim has few others ahead.
    pub fn note_short_queue(&self, key: &[u8]) {
        if let Some(is_in_short_queue) = self.keys.lock().owned.get_mut(key) {
            *is_in_short_queue = true;
        }
    }

    /// Whether this client has such a claim in the queue.
    pub fn is_in_short_queue(&self, queue: &str) -> bool {
        let keys = self.keys.lock();
        let from = (Bound::Included(queue.as_bytes()), Bound::Unbounded);
        keys.owned
            .range::<[u8], _>(from)
            .take_while(|(key, _)| key.starts_with(queue.as_bytes()))
            .any(|(_, is_in_short_queue)| *is_in_short_queue)
    }

    pub fn owns(&self, key: &[u8]) -> bool {
        self.keys.lock().owned.contains_key(key)
    }

    /// Leaves a key to the sweep.
    pub fn disown(&self, entry: &Entry) {
        entry.lease.expect_orphans();
        let mut keys = self.keys.lock();
        keys.owned.remove(&entry.key);
        keys.disowned += 1;
    }

    /// Gives up the claims that were neither renewed nor released in time.
    pub fn abandon_overdue(&self, now: Moment) {
        self.table.retain(|_, entry| {
            let is_overdue = entry.until <= now;
            if is_overdue {
                self.disown(entry);
            }
            !is_overdue
        });
    }

    /// Whether a key on this client's lease is nobody's, and can never be anybody's again.
    pub fn is_orphan(&self, key: &[u8]) -> bool {
        let keys = self.keys.lock();
        !keys.owned.contains_key(key) && series_in(key).is_some_and(|series| series < self.series(&keys))
    }
}
