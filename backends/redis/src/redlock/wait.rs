//! Waits until a busy lock is worth another try.

use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::Claim;

use super::nodes::{Redlock, pauses};
use crate::action::{Answer, Outcome, Verb};
use crate::layout::Kind;

impl Redlock {
    pub(super) async fn await_release(&self, claim: &Claim) -> Result<()> {
        let _interests: Vec<_> = self.nodes.iter().map(|node| node.subscription.interest()).collect();
        let is_free = |outcome: &Outcome| outcome.answer == Answer::Absent;
        let mut rung = std::pin::pin!(self.bells.of(&self.layout.key(Kind::Lock, claim.name())).notified());
        loop {
            let mut votes = self.act(claim.name(), claim.id(), Verb::Watch).majority().await?;
            votes.linger(&self.runtime, |votes| votes.settled(is_free)).await;
            if votes.carry(is_free) {
                self.runtime.sleep(pauses(1).sum()).await;
                return Ok(());
            }
            // One node that announces the release is enough.
            self.nodes.iter().map(|node| node.subscription.allowed()).reduce(Result::or).transpose()?;
            let dues = votes.answers.iter().filter_map(|outcome| match outcome.answer {
                Answer::Blocked { due, .. } => Some(due + Duration::from_millis(1)),
                _ => None,
            });
            let pause = dues.fold(self.ttl / 4, Duration::min);
            tokio::select! {
                () = &mut rung => return Ok(()),
                () = self.runtime.sleep(pause) => {}
            }
        }
    }
}
