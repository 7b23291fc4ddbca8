//! Renews claims on every node. A claim lives while a majority has it.

use std::sync::Arc;
use std::time::Duration;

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
    pub(crate) async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let mut result = Ok(());
        for batch in claims.chunks(BATCH_SIZE) {
            let (steps, sent) = (Arc::new(steps(&self.layout, batch)), self.runtime.now());
            let votes = self.ask(|node| {
                let steps = steps.clone();
                async move { node.renewals.run(0, &steps, timeout).await }
            });
            let mut votes = votes.majority().await?;
            votes.until(|votes| (0..batch.len()).all(|index| verdict(votes, index).is_some())).await;
            for (index, claim) in batch.iter().enumerate() {
                match verdict(&votes, index) {
                    Some(true) => claim.confirm(sent, self.ttl),
                    Some(false) => claim.mark_removed(),
                    None => result = result.and_then(|()| Err(votes.failure())),
                }
            }
        }
        result
    }
}
