//! Renews claims, hundreds to a request.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::Claim;

use crate::action::{Action, Answer, Outcome, Verb};
use crate::batch::Runner;
use crate::error::slot_is_moving;
use crate::queues::Queues;

/// A script holds up the whole server, so one call stays within a few milliseconds.
pub(crate) const RENEWALS_PER_CALL: usize = 500;
/// How many calls are on their way at once, unless there are more shards than this.
const PIPELINE_DEPTH: usize = 4;

/// Renews claims of one shard in one call.
pub(crate) async fn extend(
    runner: &Runner,
    claims: &[Arc<Claim>],
    timeout: Duration,
) -> Result<Vec<Result<Outcome>>> {
    let layout = &runner.pool.servers.layout;
    let actions: Vec<_> =
        claims.iter().map(|it| Action::new(layout, it.name(), it.id(), Verb::Renew)).collect();
    runner.run(&Vec::from_iter(&actions), timeout).await
}

impl Queues {
    pub(crate) async fn renew_all(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let layout = &self.servers.layout;
        self.keyspace.sweeper.start_if_due(0..layout.shards(), self.servers.runtime.now());
        let mut shards = vec![Vec::new(); layout.shards()];
        for claim in claims {
            shards[layout.shard(claim.name())].push(claim.clone());
        }
        // Shards go on side by side, so that a node that is down holds up no other.
        let runs_per_shard = PIPELINE_DEPTH.div_ceil(layout.shards());
        let mut runs = Vec::new();
        for claims in &shards {
            let run_length = claims.len().div_ceil(runs_per_shard).max(RENEWALS_PER_CALL);
            runs.extend(claims.chunks(run_length).map(|run| self.renew_in_turn(run, timeout)));
        }
        join_all(runs).await.into_iter().collect()
    }

    async fn renew_in_turn(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let mut result = Ok(());
        for batch in claims.chunks(RENEWALS_PER_CALL) {
            for (claim, outcome) in batch.iter().zip(extend(&self.keyspace.runner, batch, timeout).await?) {
                match outcome {
                    Ok(outcome) if outcome.answer == Answer::Moving => result = Err(slot_is_moving()),
                    Ok(outcome) => {
                        self.claims.renewed(claim, outcome);
                    }
                    Err(error) => result = Err(error),
                }
            }
        }
        result
    }
}
