//! Takes a claim out of its queue.

use leasehold_core::Result;
use leasehold_core::backend::{Claim, ClaimId};

use crate::batch::{Answer, Verb};
use crate::queues::Queues;

impl Queues {
    pub(crate) async fn release_own(&self, claim: &Claim) -> Result<bool> {
        self.claims.forget(claim.id());
        self.remove(claim.name(), claim.id()).await
    }

    pub(crate) async fn remove(&self, name: &str, id: ClaimId) -> Result<bool> {
        let outcome = self.run(name, id, Verb::Release).await?;
        Ok(outcome.answer != Answer::Absent || outcome.repeated)
    }
}
