//! Renews claims on every node. A claim lives while a majority has it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::Claim;

use super::quorum::Votes;
use super::{Redlock, is_present};
use crate::renew::{BATCH_SIZE, steps};
use crate::step::{Answer, Outcome};

type Outcomes = Vec<Result<Outcome>>;

/// Whether the claim at this place in the batch exists, once the nodes have decided that.
fn verdict(votes: &Votes<Outcomes>, index: usize) -> Option<bool> {
    let outcome = |outcomes: &Outcomes| outcomes.get(index)?.as_ref().ok().copied();
    if votes.carry(|node| outcome(node).is_some_and(|outcome| is_present(&outcome))) {
        Some(true)
    } else {
        votes
            .veto(|node| outcome(node).is_some_and(|outcome| outcome.answer == Answer::Absent))
            .then_some(false)
    }
}

impl Redlock {
    /// Batches go side by side, so that one which waits for a silent node holds up no other.
    pub(crate) async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let batches: Vec<_> =
            claims.chunks(BATCH_SIZE).map(|batch| self.renew_batch(batch, timeout)).collect();
        join_all(batches).await.into_iter().collect()
    }

    async fn renew_batch(&self, batch: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let (steps, sent) = (Arc::new(steps(&self.layout, batch)), self.runtime.now());
        let votes = self.ask(|node| {
            let steps = steps.clone();
            async move { node.renewals.run(0, &steps, timeout).await }
        });
        let mut votes = votes.majority().await?;
        loop {
            let mut undecided = false;
            for (index, claim) in batch.iter().enumerate() {
                match verdict(&votes, index) {
                    Some(true) => claim.confirm(sent, self.ttl),
                    Some(false) => claim.mark_removed(),
                    None => undecided = true,
                }
            }
            if !undecided {
                return Ok(());
            }
            let heard = votes.answers.len();
            votes.until(|votes| votes.answers.len() > heard).await;
            if votes.answers.len() == heard {
                return Err(votes.failure());
            }
        }
    }
}
