//! Renews claims on every node. A claim lives while a majority has it, and is put back on the others.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::Claim;

use super::nodes::Redlock;
use super::quorum::Votes;
use crate::action::{Answer, Outcome, Verb};
use crate::keyspace::Keyspace;
use crate::renew::extend;

/// One node's outcomes for a batch of claims.
struct Renewals {
    node: Arc<Keyspace>,
    outcomes: Vec<Result<Outcome>>,
}

impl Renewals {
    fn answer(&self, index: usize) -> Option<Answer> {
        Some(self.outcomes.get(index)?.as_ref().ok()?.answer)
    }

    fn lacks(&self, index: usize) -> bool {
        self.answer(index) == Some(Answer::Absent)
    }

    fn sequence(&self, index: usize) -> Option<u64> {
        match self.answer(index)? {
            Answer::Present(sequence) => Some(sequence),
            _ => None,
        }
    }
}

impl Redlock {
    pub(super) async fn renew_batch(&self, batch: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        let claims = Arc::<[_]>::from(batch);
        let sent = self.runtime.now();
        let votes = self.ask(|node| {
            let claims = claims.clone();
            async move { Ok(Renewals { outcomes: extend(&node.runner, &claims, timeout).await?, node }) }
        });
        let mut votes = votes.majority().await?;
        loop {
            let mut undecided = false;
            for (index, claim) in batch.iter().enumerate() {
                if votes.carry(|node| node.sequence(index).is_some()) {
                    claim.confirm(sent, self.ttl);
                } else if !votes.veto(|node| node.lacks(index)) {
                    undecided = true;
                } else if claim.is_wanted() {
                    // A claim whose release has begun is expected to be missing.
                    claim.mark_removed();
                }
            }
            if !undecided {
                self.runtime.spawn(self.clone().restore(claims, votes));
                return Ok(());
            }
            let heard = votes.answers.len();
            votes.until(|votes| votes.answers.len() > heard).await;
            if votes.answers.len() == heard {
                return Err(votes.failure());
            }
        }
    }

    /// Puts each claim that a majority has renewed on the nodes that lack it, so that it outlasts one empty restart
    /// after another.
    async fn restore(self, claims: Arc<[Arc<Claim>]>, mut votes: Votes<Renewals>) {
        votes.until(|_| false).await;
        for (index, claim) in claims.iter().enumerate() {
            if votes.count(|node| node.lacks(index)) == 0
                || !votes.carry(|node| node.sequence(index).is_some())
            {
                continue;
            }
            // A node that has missed the write-back of the token has another sequence, and is outvoted.
            let sequences = votes.answers.iter().filter_map(|node| node.sequence(index));
            let support =
                |sequence: &u64| (votes.count(|node| node.sequence(index) == Some(*sequence)), *sequence);
            let Some(sequence) = sequences.max_by_key(support) else { continue };
            let action =
                self.action(claim.name(), claim.id(), Verb::Restore { claim: claim.clone(), sequence });
            for lacking in votes.answers.iter().filter(|node| node.lacks(index)) {
                // It is sent without being awaited.
                drop(lacking.node.batchers[action.shard].urgent(action.clone()));
            }
        }
    }
}
