//! Takes a claim out of its queue.

use leasehold_core::Result;
use leasehold_core::backend::{Claim, ClaimId};

use crate::action::{Answer, Verb};
use crate::error::unknown_release;
use crate::queues::Queues;

impl Queues {
    pub(crate) async fn release_own(&self, claim: &Claim) -> Result<bool> {
        self.claims.mailbox.close(claim.id());
        if !self.keyspace.batchers[self.servers.layout.shard(claim.name())].has_sent(claim) {
            return Ok(true);
        }
        let outcome = self.run(claim.name(), claim.id(), Verb::Release).await?;
        match outcome.answer {
            Answer::Absent if outcome.repeated => Err(unknown_release()),
            answer => Ok(answer != Answer::Absent),
        }
    }

    pub(crate) async fn evict_any(&self, name: &str, id: ClaimId) -> Result<bool> {
        let outcome = self.run(name, id, Verb::Evict).await?;
        self.claims.evicted(id);
        Ok(outcome.answer != Answer::Absent || outcome.repeated)
    }
}
