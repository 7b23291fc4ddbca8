//! Places a claim in its queue.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Claim, Placement};

use crate::batch::{Answer, Verb};
use crate::queues::Queues;
use crate::record;

impl Queues {
    pub(crate) async fn place(&self, claim: &Arc<Claim>, version: u64) -> Result<Placement> {
        let (name, id, runtime) = (claim.name(), claim.id(), &self.servers.runtime);
        self.claims.enter(claim, runtime.now());
        let mut repaired = false;
        loop {
            let outcome = self.run(name, id, Verb::Acquire { claim: claim.clone(), version }).await?;
            return Ok(match outcome.answer {
                Answer::Present(sequence) => {
                    self.claims.placed(claim, sequence, outcome.sent, outcome.sent);
                    Placement::Granted(sequence)
                }
                Answer::Blocked { number, due, follows } => {
                    let subscription = &self.keyspace.subscription;
                    let _interest = subscription.interest();
                    // A hand-over inside the process asks the store nothing, so an eviction must be heard of.
                    if let Some(ahead) =
                        follows.filter(|_| subscription.is_open() && !self.claims.is_doubted(id))
                    {
                        claim.follows(ahead);
                    }
                    self.claims.placed(claim, number, outcome.sent, runtime.now() + due);
                    Placement::Queued(number)
                }
                Answer::Absent => {
                    self.claims.forget(id);
                    Placement::Busy
                }
                // Boxed, because its state would weigh on every acquire.
                _ if !repaired && Box::pin(record::repair(&self.keyspace.pool, name, version)).await? => {
                    repaired = true;
                    continue;
                }
                Answer::Stale | Answer::Moving => Placement::Stale,
            });
        }
    }
}
