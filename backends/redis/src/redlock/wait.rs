//! Waits until a busy lock is worth another try.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::Claim;
use tokio::sync::Notify;

use super::{Redlock, pauses};
use crate::step::{Answer, Listener, Outcome, Verb};

/// Names share bells, so nothing is kept per name. A wrong ring costs one try.
const BELLS: usize = 256;

#[derive(Debug)]
pub(super) struct Bells {
    bells: Box<[Notify; BELLS]>,
    hasher: RandomState,
}

impl Default for Bells {
    fn default() -> Self {
        Self { bells: Box::new([const { Notify::const_new() }; BELLS]), hasher: RandomState::new() }
    }
}

impl Bells {
    fn of(&self, key: &str) -> &Notify {
        &self.bells[self.hasher.hash_one(key) as usize % BELLS]
    }
}

impl Listener for Bells {
    fn heard(&self, key: &str) {
        self.of(key).notify_waiters();
    }

    fn subscription_changed(&self) {
        self.bells.iter().for_each(Notify::notify_waiters);
    }
}

impl Redlock {
    pub(crate) async fn wait(&self, claim: &Claim) -> Result<()> {
        let _interests: Vec<_> = self.nodes.iter().map(|node| node.subscription.interest()).collect();
        let is_free = |outcome: &Outcome| outcome.answer == Answer::Absent;
        let mut rung = std::pin::pin!(self.bells.of(&self.layout.lock(claim.name())).notified());
        loop {
            let mut votes = self.step(claim.name(), claim.id(), Verb::Watch).majority().await?;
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
