//! The claims that this client has, or may have, in the store. A node of its sessions that is not here is an orphan.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::ClaimTable;
use leasehold_core::backend::{Claim, ClaimId, Limit, Moment};
use parking_lot::Mutex;

use crate::connection::{Berth, Session};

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
    berth: Berth,
    stage: Stage,
    /// The end of the last lease that was confirmed.
    until: Option<Moment>,
    /// The key of its [`Company`].
    company: u64,
    /// The queue as it was when the claim joined it, until its wait begins.
    queue: Option<Queue>,
    /// Watches that its wait has left. Dropping one costs a request, unless its node has gone by then.
    watches: Option<Box<dyn Send>>,
}

/// This client's claims on one name.
#[derive(Default)]
struct Company {
    count: usize,
    /// The exclusive one that was placed last, with its number and `czxid`.
    newest: Option<(Arc<Claim>, i64, i64)>,
}

#[derive(Default)]
pub struct Claims {
    table: ClaimTable<Entry>,
    /// By a hash of the name. Two names with one hash would only cost requests.
    companies: Mutex<BTreeMap<u64, Company>>,
    hasher: RandomState,
}

impl Claims {
    pub fn enter(&self, claim: &Claim, berth: Berth) {
        let company = self.hasher.hash_one(claim.name());
        let entry = Entry { berth, stage: Stage::Unsent, until: None, company, queue: None, watches: None };
        if self.table.insert(claim.id(), entry).is_none() {
            self.companies.lock().entry(company).or_default().count += 1;
        }
    }

    pub fn remove(&self, id: ClaimId) {
        let Some(entry) = self.table.remove(id) else { return };
        let mut companies = self.companies.lock();
        if let Some(company) = companies.get_mut(&entry.company).filter(|company| company.count > 1) {
            company.count -= 1;
            company.newest.take_if(|(newest, ..)| newest.id() == id);
        } else {
            companies.remove(&entry.company);
        }
    }

    /// Removes those whose leases have ended, such as after a release that never got through.
    pub fn forget_lapsed(&self, now: Moment) {
        let mut lapsed = Vec::new();
        self.table.retain(|id, entry| {
            lapsed.extend(entry.until.filter(|end| now >= *end).map(|_| id));
            true
        });
        lapsed.into_iter().for_each(|id| self.remove(id));
    }

    pub fn find(&self, id: ClaimId) -> Option<(Arc<Session>, Stage)> {
        self.table.with(id, |entry| (entry.berth.session.clone(), entry.stage))
    }

    /// How many claims this client has on the name of this one.
    pub fn count(&self, claim: &Claim) -> usize {
        self.companies.lock().get(&self.hasher.hash_one(claim.name())).map_or(0, |company| company.count)
    }

    /// Notes a claim's place, in a container with that `czxid`. Returns the sequence of this client's exclusive claim
    /// directly ahead, if there is one: a container numbers its children one by one, for as long as it exists.
    pub fn line_up(
        &self,
        claim: &Arc<Claim>,
        number: i64,
        czxid: i64,
        container: Option<i64>,
    ) -> Option<u64> {
        let mut companies = self.companies.lock();
        let newest = &mut companies.get_mut(&self.hasher.hash_one(claim.name()))?.newest;
        let own = (claim.limit() == Limit::EXCLUSIVE).then(|| (claim.clone(), number, czxid));
        let (ahead, its_number, its_czxid) = std::mem::replace(newest, own)?;
        let is_next = its_number + 1 == number && (1..i32::MAX.into()).contains(&number);
        let same_container = ahead.name() == claim.name() && container? <= its_czxid;
        (is_next && same_container).then_some(its_czxid.cast_unsigned())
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
            same_node && Arc::ptr_eq(&entry.berth.session, session) && entry.until.is_none_or(|end| now < end)
        };
        self.table.with(id, owns).unwrap_or(false)
    }
}
