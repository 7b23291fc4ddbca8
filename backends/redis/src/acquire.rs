//! Places a claim in its queue.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Claim, Placement};

use crate::action::{Answer, Verb};
use crate::queues::Queues;
use crate::record;

impl Queues {
    pub(crate) async fn place(&self, claim: &Arc<Claim>, version: u64) -> Result<Placement> {
        let runtime = &self.servers.runtime;
        let mailbox = &self.claims.mailbox;
        let shard = self.servers.layout.shard(claim.name());
        self.claims.enter(claim);
        let acquire = || self.run(claim.name(), claim.id(), Verb::Acquire { claim: claim.clone(), version });
        let mut outcome = acquire().await?;
        // Boxed, because its state would weigh on every acquire.
        if outcome.answer == Answer::Stale
            && Box::pin(record::repair(&self.keyspace.pool, shard, version)).await?
        {
            outcome = acquire().await?;
        }
        self.keyspace.sweeper.start_if_due(shard..shard + 1, outcome.sent);
        match outcome.answer {
            Answer::Present(sequence) => {
                self.claims.placed(claim, sequence, outcome.sent);
                Ok(Placement::Granted(sequence))
            }
            Answer::Blocked { number, due, follows } => {
                let subscription = &self.keyspace.subscription;
                let _interest = subscription.interest();
                // A hand-over inside the process asks the store nothing, so an eviction must be heard of.
                if let Some(ahead) = follows
                    && subscription.is_open()
                    && !mailbox.has_missed(claim.id())
                {
                    claim.follows(ahead);
                }
                mailbox.ask_at(claim.id(), runtime.now() + due);
                self.claims.placed(claim, number, outcome.sent);
                Ok(Placement::Queued(number))
            }
            Answer::Absent => {
                mailbox.close(claim.id());
                Ok(Placement::Busy)
            }
            Answer::Stale | Answer::Abstains | Answer::Moving => Ok(Placement::Stale),
        }
    }
}
