//! Waits for a queued claim's grant.

use std::future::poll_fn;

use leasehold_core::Result;
use leasehold_core::backend::Claim;

use crate::batch::{Answer, Verb};
use crate::connection::Servers;
use crate::queues::Queues;

impl Queues {
    pub(crate) async fn await_grant(&self, claim: &Claim) -> Result<()> {
        let (Servers { runtime, ttl, min_replicas, .. }, id) = (&*self.servers, claim.id());
        let _interest = self.keyspace.subscription.interest();
        while let Some(due) = self.claims.due(id) {
            let confirmed = tokio::select! {
                biased;
                confirmed = poll_fn(|context| self.claims.poll_grant(id, context)) => confirmed,
                () = async { runtime.sleep(due - runtime.now()).await } => None,
            };
            // A pushed grant shows that the claim exists, but neither extends its lease nor reaches the replicas.
            if *min_replicas == 0 && confirmed.is_some_and(|confirmed| runtime.now() - confirmed < *ttl / 2) {
                return Ok(());
            }

            self.claims.asking(id, runtime.now());
            let outcome = Box::pin(self.run(claim.name(), id, Verb::Renew)).await?;
            match (self.claims.renewed(claim, outcome), outcome.answer) {
                (true, Answer::Blocked { due, .. }) => self.claims.postpone(id, runtime.now() + due),
                (true, _) => return Ok(()),
                (false, _) => break,
            }
            self.keyspace.subscription.allowed()?;
        }
        claim.mark_removed();
        Ok(())
    }
}
