//! Waits for a queued claim's grant.

use leasehold_core::Result;
use leasehold_core::backend::Claim;
use leasehold_core::backend::kit::News;

use crate::action::{Answer, Verb};
use crate::connection::Servers;
use crate::queues::Queues;

impl Queues {
    pub(crate) async fn await_grant(&self, claim: &Claim) -> Result<()> {
        let Servers { runtime, min_replicas, .. } = &*self.servers;
        let mailbox = &self.claims.mailbox;
        let id = claim.id();
        let _interest = self.keyspace.subscription.interest();
        loop {
            match mailbox.wait(id, runtime).await {
                // A published grant has not been seen to reach the replicas.
                News::Granted if *min_replicas == 0 && self.claims.can_take_grant(id, runtime.now()) => {
                    return Ok(());
                }
                News::Granted | News::Ask => {}
                News::Closed => {
                    claim.mark_removed();
                    return Ok(());
                }
            }
            mailbox.asking(id);
            let outcome = Box::pin(self.run(claim.name(), id, Verb::Renew)).await?;
            let exists = self.claims.renewed(claim, outcome);
            match outcome.answer {
                Answer::Blocked { due, .. } if exists => mailbox.ask_at(id, runtime.now() + due),
                _ => return Ok(()),
            }
            self.keyspace.subscription.allowed()?;
        }
    }
}
