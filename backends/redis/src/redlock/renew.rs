//! Renews claims on every node. A claim lives while a majority has it.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::Claim;

use super::nodes::{Redlock, is_present};
use super::quorum::Votes;
use crate::batch::{Answer, Outcome};
use crate::renew::extend;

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
    pub(super) async fn renew_batch(&self, batch: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let (claims, sent) = (Arc::<[_]>::from(batch), self.runtime.now());
        let votes = self.ask(|node| {
            let claims = claims.clone();
            async move { extend(&node.renewals, &claims, timeout).await }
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
