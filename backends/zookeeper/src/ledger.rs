//! The claims that this client has, or may have, in the store. A node of its sessions that is not here is an orphan.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{Claim, ClaimId, Moment};
use parking_lot::Mutex;

use crate::connection::{Berth, Session};
use crate::layout::Node;

/// How much is known of a claim's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// No request that could create it is under way.
    Unsent,
    /// A request to create it was sent, and not answered.
    Unsure,
    /// It was created.
    Placed { number: i64, granted: bool },
}

struct Entry {
    berth: Berth,
    stage: Stage,
    /// The end of the last lease that was confirmed.
    until: Option<Moment>,
}

#[derive(Default)]
pub struct Ledger(Mutex<BTreeMap<ClaimId, Entry>>);

impl Ledger {
    pub fn enter(&self, id: ClaimId, berth: Berth) {
        self.0.lock().insert(id, Entry { berth, stage: Stage::Unsent, until: None });
    }

    pub fn remove(&self, id: ClaimId) {
        self.0.lock().remove(&id);
    }

    pub fn find(&self, id: ClaimId) -> Option<(Arc<Session>, Stage)> {
        self.0.lock().get(&id).map(|entry| (entry.berth.session().clone(), entry.stage))
    }

    /// Returns whether the claim is still in the ledger.
    pub fn advance(&self, id: ClaimId, stage: Stage) -> bool {
        self.0.lock().get_mut(&id).map(|entry| entry.stage = stage).is_some()
    }

    pub fn confirm(&self, claim: &Claim, since: Moment, ttl: Duration) {
        if let Some(entry) = self.0.lock().get_mut(&claim.id()) {
            entry.until = entry.until.max(Some(since + ttl));
        }
        claim.confirm(since, ttl);
    }

    /// Whether this node of the session is a claim's own, or may turn out to be, and its lease has not ended.
    pub fn owns(&self, session: &Arc<Session>, node: &Node, now: Moment) -> bool {
        self.0.lock().get(&node.id).is_some_and(|entry| {
            let same_node = match entry.stage {
                Stage::Unsent => false,
                Stage::Unsure => true,
                Stage::Placed { number, .. } => number == node.number,
            };
            same_node
                && Arc::ptr_eq(entry.berth.session(), session)
                && entry.until.is_none_or(|end| now < end)
        })
    }
}
