//! The claims that this client has, or may have, in the store. A node of its sessions that is not here is an orphan.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::ClaimTable;
use leasehold_core::backend::{Claim, ClaimId, Limit, Moment};
use parking_lot::Mutex;

use crate::connection::{Reservation, Session};
use crate::queue::Queue;

/// How much is known of a claim's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// No request that could create it is under way.
    Unsent,
    /// A request to create it was sent, and not answered.
    Unsure,
    /// It was created. It `announces` once the store has shown that those who were ahead of it are gone.
    Placed { number: i64, announces: bool },
}

struct Entry {
    reservation: Reservation,
    stage: Stage,
    /// The end of the last lease that was confirmed.
    until: Option<Moment>,
    /// The key of its [`NameClaims`].
    name_hash: u64,
    /// The queue as it was when the claim joined it, until its wait begins.
    queue: Option<Queue>,
    /// Watches that its wait has left. Dropping one costs a request, unless its node has gone by then.
    watches: Option<Box<dyn Send>>,
}

/// This client's claims on one name.
#[derive(Default)]
struct NameClaims {
    count: usize,
    /// The one that was placed last, if it is exclusive.
    newest: Option<Place>,
}

struct Place {
    claim: Arc<Claim>,
    number: i64,
    czxid: i64,
}

#[derive(Default)]
pub struct Claims {
    table: ClaimTable<Entry>,
    /// By a hash of the name. Two names with one hash would only cost requests.
    by_name: Mutex<BTreeMap<u64, NameClaims>>,
    hasher: RandomState,
}

impl Claims {
    pub fn enter(&self, claim: &Claim, reservation: Reservation) {
        let name_hash = self.hasher.hash_one(claim.name());
        let entry =
            Entry { reservation, stage: Stage::Unsent, until: None, name_hash, queue: None, watches: None };
        if self.table.insert(claim.id(), entry).is_none() {
            self.by_name.lock().entry(name_hash).or_default().count += 1;
        }
    }

    pub fn remove(&self, id: ClaimId) {
        let Some(entry) = self.table.remove(id) else { return };
        let mut by_name = self.by_name.lock();
        match by_name.get_mut(&entry.name_hash) {
            Some(own) if own.count > 1 => {
                own.count -= 1;
                own.newest.take_if(|newest| newest.claim.id() == id);
            }
            _ => drop(by_name.remove(&entry.name_hash)),
        }
    }

    /// Removes those whose leases have ended, such as after a release that never got through.
    pub fn forget_lapsed(&self, now: Moment) {
        let mut lapsed = Vec::new();
        self.table.retain(|id, entry| {
            if entry.until.is_some_and(|end| now >= end) {
                lapsed.push(id);
            }
            true
        });
        for id in lapsed {
            self.remove(id);
        }
    }

    pub fn find(&self, id: ClaimId) -> Option<(Arc<Session>, Stage)> {
        self.table.with(id, |entry| (entry.reservation.session.clone(), entry.stage))
    }

    /// How many claims this client has on the name of this one.
    pub fn count(&self, claim: &Claim) -> usize {
        self.by_name.lock().get(&self.hasher.hash_one(claim.name())).map_or(0, |own| own.count)
    }

    /// Notes a claim's place, in a container with that `czxid`. Returns the sequence of this client's exclusive claim
    /// directly ahead, if there is one: a container numbers its children one by one, for as long as it exists.
    pub fn record_place(
        &self,
        claim: &Arc<Claim>,
        number: i64,
        czxid: i64,
        container: Option<i64>,
    ) -> Option<u64> {
        let mut by_name = self.by_name.lock();
        let newest = &mut by_name.get_mut(&self.hasher.hash_one(claim.name()))?.newest;
        let own = (claim.limit() == Limit::EXCLUSIVE).then(|| Place { claim: claim.clone(), number, czxid });
        let ahead = std::mem::replace(newest, own)?;
        let is_next = ahead.number + 1 == number && (1..i32::MAX.into()).contains(&number);
        let same_container = ahead.claim.name() == claim.name() && container? <= ahead.czxid;
        (is_next && same_container).then_some(ahead.czxid.cast_unsigned())
    }

    /// Returns whether the claim is still here.
    pub fn advance(&self, id: ClaimId, stage: Stage) -> bool {
        self.table.with(id, |entry| entry.stage = stage).is_some()
    }

    pub fn swap_queue(&self, id: ClaimId, queue: Option<Queue>) -> Option<Queue> {
        self.table.with(id, |entry| std::mem::replace(&mut entry.queue, queue))?
    }

    pub fn keep_watches(&self, id: ClaimId, watches: Box<dyn Send>) {
        self.table.with(id, |entry| entry.watches.replace(watches));
    }

    pub fn confirm(&self, claim: &Claim, since: Moment, ttl: Duration) {
        self.table.with(claim.id(), |entry| entry.until = entry.until.max(Some(since + ttl)));
        claim.confirm(since, ttl);
    }

    /// Whether this node of the session is a claim's own, or may turn out to be, and its lease has not ended.
    pub fn owns(&self, session: &Arc<Session>, id: ClaimId, number: i64, now: Moment) -> bool {
        let owns = |entry: &mut Entry| {
            let same_node = match entry.stage {
                Stage::Unsent => false,
                Stage::Unsure => true,
                Stage::Placed { number: own, .. } => own == number,
            };
            same_node
                && Arc::ptr_eq(&entry.reservation.session, session)
                && entry.until.is_none_or(|end| now < end)
        };
        self.table.with(id, owns).unwrap_or(false)
    }
}
