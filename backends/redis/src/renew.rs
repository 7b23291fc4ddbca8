//! Renews claims, hundreds to a request.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::Claim;

use crate::error::slot_is_moving;
use crate::layout::{Layout, Shard};
use crate::queue::Queues;
use crate::step::{Answer, Step, Verb};

/// A script holds up the whole server, so one call stays within a few milliseconds.
pub(crate) const BATCH_SIZE: usize = 500;
/// How many batches are on their way at once, unless there are more shards than this.
const PIPELINE_DEPTH: usize = 4;

pub(crate) fn steps<'a>(layout: &Layout, claims: impl IntoIterator<Item = &'a Arc<Claim>>) -> Vec<Step> {
    claims.into_iter().map(|claim| Step::new(layout, claim.name(), claim.id(), Verb::Renew)).collect()
}

impl Queues {
    pub(crate) async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let layout = &self.session.keyspace.layout;
        let mut shards = vec![Vec::new(); layout.shards()];
        for claim in claims {
            if let Some(shard) = shards.get_mut(layout.shard(claim.name())) {
                shard.push(claim);
            }
        }
        // Shards go on side by side, so that a node that is down holds up no other.
        let runs_per_shard = PIPELINE_DEPTH.div_ceil(layout.shards());
        let mut runs = Vec::new();
        for (shard, claims) in shards.iter().enumerate() {
            for run in claims.chunks(claims.len().div_ceil(runs_per_shard).max(BATCH_SIZE)) {
                runs.push(self.renew_in_turn(shard, run, timeout));
            }
        }
        join_all(runs).await.into_iter().collect()
    }

    async fn renew_in_turn(&self, shard: Shard, claims: &[&Arc<Claim>], timeout: Duration) -> Result<()> {
        let mut result = Ok(());
        for batch in claims.chunks(BATCH_SIZE) {
            let steps = steps(&self.session.keyspace.layout, batch.iter().copied());
            for (claim, outcome) in batch.iter().zip(self.session.renewals.run(shard, &steps, timeout).await?)
            {
                match outcome {
                    Ok(outcome) if outcome.answer == Answer::Moving => result = Err(slot_is_moving()),
                    Ok(outcome) => drop(self.ledger.renewed(claim, outcome)),
                    Err(error) => result = Err(error),
                }
            }
        }
        result
    }
}
