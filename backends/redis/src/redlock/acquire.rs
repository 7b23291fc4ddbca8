//! Takes a lock on a majority, and agrees on its token.

use std::sync::Arc;

use leasehold_core::backend::{Claim, Placement};
use leasehold_core::{Error, Result};

use super::nodes::{Redlock, is_present, pauses};
use crate::batch::{Answer, Outcome, Verb};

/// How often clients that have split the nodes between them try again, before the lock counts as busy.
const SPLIT_RETRIES: usize = 4;

fn is_stale(outcome: &Outcome) -> bool {
    outcome.answer == Answer::Stale
}

impl Redlock {
    pub(super) async fn place(&self, claim: &Arc<Claim>, version: u64) -> Result<Placement> {
        let (name, id) = (claim.name(), claim.id());
        let mut pauses = pauses(SPLIT_RETRIES);
        loop {
            let mut votes =
                self.act(name, id, Verb::Acquire { claim: claim.clone(), version }).majority().await?;
            votes.linger(&self.runtime, |votes| votes.settled(is_present)).await;
            if !claim.is_wanted() {
                return Err(Error::unavailable("its call has ended"));
            }
            let sequences = votes.answers.iter().filter_map(|outcome| match outcome.answer {
                Answer::Present(sequence) => Some(sequence),
                _ => None,
            });
            if let Some(highest) = sequences.max().filter(|_| votes.carry(is_present)) {
                return self.fence(claim, version, highest).await;
            }

            let undone = self.act(name, id, Verb::Undo);
            if votes.count(is_present) > 0 {
                undone.majority().await?;
            }
            if votes.count(is_stale) > 0 && !self.repair_record(version).await? {
                return Ok(Placement::Stale);
            }
            let is_held = votes.answers.iter().any(|one| {
                matches!(one.answer, Answer::Blocked { .. })
                    && votes.carry(|other| other.answer == one.answer)
            });
            match pauses.next() {
                Some(pause) if !is_held => self.runtime.sleep(pause).await,
                _ => return Ok(Placement::Busy),
            }
        }
    }

    /// Writes the token back before it is handed out. Any later grant needs one of these nodes, and so gets a
    /// higher sequence whatever the clocks say.
    async fn fence(&self, claim: &Claim, version: u64, sequence: u64) -> Result<Placement> {
        let mut repaired = false;
        loop {
            let sent = self.runtime.now();
            let mut votes = self.act(claim.name(), claim.id(), Verb::Fence { version, sequence });
            votes
                .until(|votes| {
                    votes.settled(is_present)
                        || !repaired && votes.carry(|_| true) && votes.count(is_stale) > 0
                })
                .await;
            if votes.carry(is_present) {
                claim.confirm(sent, self.ttl);
                return Ok(Placement::Granted(sequence));
            }
            if votes.count(is_stale) == 0 {
                return Err(votes.failure());
            }
            if repaired || !self.repair_record(version).await? {
                return Ok(Placement::Stale);
            }
            repaired = true;
        }
    }
}
