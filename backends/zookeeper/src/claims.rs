//! The claims that this client has, or may have, in the store. A node of its sessions that is not here is an orphan.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::ClaimTable;
use leasehold_core::backend::{Claim, ClaimId, Moment};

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

pub struct Entry {
    berth: Berth,
    stage: Stage,
    /// The end of the last lease that was confirmed.
    until: Option<Moment>,
}

#[derive(Default)]
pub struct Claims(pub ClaimTable<Entry>);

impl Claims {
    pub fn enter(&self, id: ClaimId, berth: Berth) {
        self.0.insert(id, Entry { berth, stage: Stage::Unsent, until: None });
    }

    pub fn find(&self, id: ClaimId) -> Option<(Arc<Session>, Stage)> {
        self.0.with(id, |entry| (entry.berth.session.clone(), entry.stage))
    }

    /// Returns whether the claim is still here.
    pub fn advance(&self, id: ClaimId, stage: Stage) -> bool {
        self.0.with(id, |entry| entry.stage = stage).is_some()
    }

    pub fn confirm(&self, claim: &Claim, since: Moment, ttl: Duration) {
        self.0.with(claim.id(), |entry| entry.until = entry.until.max(Some(since + ttl)));
        claim.confirm(since, ttl);
    }

    /// Whether this node of the session is a claim's own, or may turn out to be, and its lease has not ended.
    pub fn owns(&self, session: &Arc<Session>, node: &Node, now: Moment) -> bool {
        let owns = |entry: &mut Entry| {
            let same_node = match entry.stage {
                Stage::Unsent => false,
                Stage::Unsure => true,
                Stage::Placed { number, .. } => number == node.number,
            };
            same_node && Arc::ptr_eq(&entry.berth.session, session) && entry.until.is_none_or(|end| now < end)
        };
        self.0.with(node.id, owns).unwrap_or(false)
    }
}
