//! Which of this client's claims has which key.
//!
//! Keys are used again: etcd keeps every deleted key in its index until a compaction, and a read of a queue steps
//! over all of them. That is safe only while no earlier request on the key can still arrive. So each key belongs
//! to a *series*, and a write with an unknown outcome ends the series: none of its keys is handed out again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use leasehold_core::backend::{Claim, ClaimId, Moment};

use crate::layout::{Claimant, Key, series_in};
use crate::lease::Lease;

/// How many keys a name has for use again. A claim that finds them all taken gets a key of its own.
const REUSED_SLOTS: u64 = 16;

/// A claim that is in the store, or may be.
pub(crate) struct Entry {
    pub key: Key,
    pub lease: Arc<Lease>,
    pub place: Option<Place>,
    /// The end of the lease that the claim was last confirmed with.
    pub until: Moment,
    /// A put may yet arrive, and bring the key back at the end of the queue if it was removed.
    pub put_in_doubt: bool,
    pub delete_in_doubt: bool,
    pub released: bool,
}

/// Where a claim entered its queue.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub revision: i64,
    /// The queue's length at that revision, if known.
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

#[derive(Default)]
pub(crate) struct Ledger {
    entries: HashMap<ClaimId, Entry>,
    /// The keys that must not be swept or handed out.
    owned: HashSet<Key>,
    series: u64,
    extra_slots: u64,
}

impl Ledger {
    pub fn get(&mut self, claim: &Claim) -> Option<&mut Entry> {
        self.entries.get_mut(&claim.id())
    }

    pub fn assign(&mut self, claim: &Claim, queue: &str, lease: &Arc<Lease>, now: Moment) -> Assignment {
        let until = now + lease.ttl;
        if let Some(entry) = self.get(claim).filter(|entry| entry.lease.id == lease.id) {
            entry.until = until;
            return Assignment { key: entry.key.clone(), is_new: false, replaces: None };
        }
        // The old key is not moved to the new lease: the old one may be unsealed, and a late put would move it back.
        let replaces = self.forget(claim).map(|entry| {
            // Should its delete not be applied, the sweep takes it.
            entry.lease.suspect_orphans();
            self.series += 1;
            entry.key
        });
        let key_at = |slot| Claimant { lease: lease.id, series: self.series, slot }.key(queue, claim.limit());
        let key = (0..REUSED_SLOTS).map(key_at).find(|key| !self.owned.contains(key)).unwrap_or_else(|| {
            self.extra_slots += 1;
            key_at(REUSED_SLOTS + self.extra_slots)
        });
        let entry = Entry {
            key: key.clone(),
            lease: lease.clone(),
            place: None,
            until,
            put_in_doubt: false,
            delete_in_doubt: false,
            released: false,
        };
        self.owned.insert(key.clone());
        self.entries.insert(claim.id(), entry);
        Assignment { key, is_new: true, replaces }
    }

    /// For a claim whose key is known to be absent.
    pub fn forget(&mut self, claim: &Claim) -> Option<Entry> {
        let entry = self.entries.remove(&claim.id())?;
        self.owned.remove(&entry.key);
        if self.entries.len() * 8 < self.entries.capacity() && self.entries.capacity() > 1024 {
            self.entries.shrink_to(self.entries.len() * 2);
            self.owned.shrink_to(self.owned.len() * 2);
        }
        Some(entry)
    }

    pub fn put_failed(&mut self, claim: &Claim) {
        if let Some(entry) = self.entries.get_mut(&claim.id()) {
            entry.put_in_doubt = true;
            entry.lease.suspect_orphans();
            self.series += 1;
        }
    }

    /// Leaves the key to the sweep, and to a repeated release.
    pub fn delete_failed(&mut self, claim: &Claim) {
        if let Some(entry) = self.entries.get_mut(&claim.id()) {
            (entry.released, entry.delete_in_doubt) = (true, true);
            entry.lease.suspect_orphans();
            self.owned.remove(&entry.key);
            self.series += 1;
        }
    }

    /// Leaves to the sweep the claims that were neither renewed nor released in time.
    pub fn abandon_overdue(&mut self, now: Moment) {
        for (_, entry) in self.entries.extract_if(|_, entry| entry.until <= now) {
            entry.lease.suspect_orphans();
            self.owned.remove(&entry.key);
            self.series += 1;
        }
    }

    /// Whether a key on this client's lease is nobody's, and can never be anybody's again.
    pub fn is_orphan(&self, key: &[u8]) -> bool {
        !self.owned.contains(key) && series_in(key).is_some_and(|series| series < self.series)
    }
}
