//! Takes a lock on a majority, and agrees on its token.

use std::sync::Arc;

use leasehold_core::backend::{Claim, Placement};
use leasehold_core::{Error, Result};

use super::nodes::{Redlock, is_present, pauses};
use super::quorum::Votes;
use crate::action::{Answer, Outcome, Verb};

/// How often clients that have split the nodes between them try again, before the lock counts as busy.
const SPLIT_RETRIES: usize = 4;

fn is_stale(outcome: &Outcome) -> bool {
    outcome.answer == Answer::Stale
}

fn is_blocked(outcome: &Outcome) -> bool {
    matches!(outcome.answer, Answer::Blocked { .. })
}

fn abstains(outcome: &Outcome) -> bool {
    outcome.answer == Answer::Abstains
}

/// Whether nobody is in the way, and yet there is no majority, because nodes abstain.
fn lacks_voters(votes: &Votes<Outcome>) -> bool {
    !votes.carry(is_present) && votes.count(abstains) > 0 && votes.count(is_blocked) == 0
}

impl Redlock {
    pub(super) async fn place(&self, claim: &Arc<Claim>, version: u64) -> Result<Placement> {
        let act = |verb| self.act(claim.name(), claim.id(), verb);
        let mut pauses = pauses(SPLIT_RETRIES);
        loop {
            let mut votes = act(Verb::Acquire { claim: claim.clone(), version }).majority().await?;
            votes.linger(&self.runtime, |votes| votes.settled(is_present)).await;
            votes.until(|votes| !lacks_voters(votes)).await;
            if !claim.is_wanted() {
                return Err(Error::unavailable("its call has ended"));
            }
            let sequences = votes.answers.iter().filter_map(|outcome| match outcome.answer {
                Answer::Present(sequence) => Some(sequence),
                _ => None,
            });
            if let Some(highest) = sequences.max().filter(|_| votes.carry(is_present)) {
                if let Some(placement) = self.fence(claim, version, highest).await? {
                    return Ok(placement);
                }
                // A node has turned out to abstain, and the next try counts without it.
                act(Verb::Release).majority().await?;
                continue;
            }

            let undone = act(Verb::Undo);
            if votes.count(is_present) + votes.count(abstains) > 0 {
                undone.majority().await?;
            }
            // The review that follows a stale answer pauses the namespace if too few nodes can vote.
            if lacks_voters(&votes) || votes.count(is_stale) > 0 && !self.repair_record(version).await? {
                return Ok(Placement::Stale);
            }
            let is_held =
                votes.answers.iter().any(|one| is_blocked(one) && votes.carry(|it| it.answer == one.answer));
            match pauses.next() {
                Some(pause) if !is_held => self.runtime.sleep(pause).await,
                _ => return Ok(Placement::Busy),
            }
        }
    }

    /// Writes the token back before it is handed out. Any later grant needs one of these nodes, and so gets a
    /// higher sequence whatever the clocks say. `None` says that it failed for a node that abstains.
    async fn fence(&self, claim: &Claim, version: u64, sequence: u64) -> Result<Option<Placement>> {
        let mut repaired = false;
        loop {
            let sent = self.runtime.now();
            let mut votes = self.act(claim.name(), claim.id(), Verb::Fence { version, sequence });
            let needs_repair =
                |votes: &Votes<_>| !repaired && votes.carry(|_| true) && votes.count(is_stale) > 0;
            votes.until(|votes| votes.settled(is_present) || needs_repair(votes)).await;
            if votes.carry(is_present) {
                claim.confirm(sent, self.ttl);
                return Ok(Some(Placement::Granted(sequence)));
            }
            if votes.count(is_stale) == 0 {
                votes.linger(&self.runtime, |votes| votes.count(abstains) > 0).await;
                return if votes.count(abstains) > 0 { Ok(None) } else { Err(votes.failure()) };
            }
            if repaired || !self.repair_record(version).await? {
                return Ok(Some(Placement::Stale));
            }
            repaired = true;
        }
    }
}
