//! Looks after nodes that have forgotten the namespace. While the others are a majority, locks go on without them.

use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::{DataLoss, Review};

use super::nodes::Redlock;
use super::quorum::Votes;
use crate::connection::{Effect, Membership};

impl Redlock {
    /// Reports a loss if so many nodes abstain that no lock can be granted. The namespace's pause then takes the place
    /// of their abstention, so that calls wait it out and an operator can end it. The note is a list of their stamps.
    pub(super) async fn review_nodes(&self, noted: Option<&str>) -> Result<Review> {
        let noted = noted.unwrap_or_default();
        let length = self.abstention.length();
        let abstention = |node: &Membership| match *node {
            Membership::Joined { stamp, ago } if ago < length => Some((stamp.to_string(), ago)),
            _ => None,
        };
        let is_covered = |stamp: &str| noted.split(' ').any(|covered| covered == stamp);
        let can_vote = |node: &Membership| abstention(node).is_none_or(|(stamp, _)| is_covered(&stamp));
        let mut votes = self.examine_nodes().majority().await?;
        votes.until(|votes| votes.carry(can_vote)).await;

        let mut review = Review::default();
        if !votes.carry(can_vote) {
            let (stamps, ages): (Vec<_>, Vec<_>) = votes.answers.iter().filter_map(abstention).unzip();
            let ago = ages.into_iter().min().unwrap_or(Duration::ZERO);
            review.loss = Some(DataLoss::new("too few servers of Redlock have kept their data", ago));
            review.note = Some(stamps.join(" "));
        }
        self.abstention.set_covered(review.note.clone().unwrap_or_else(|| noted.to_owned()));
        Ok(review)
    }

    /// Sweeps the nodes if that is due, and gives the record to any that lacks it. Its abstention begins only then, and
    /// should be over by the time that it is needed.
    pub(super) fn start_upkeep_if_due(&self) {
        let swept =
            self.nodes.iter().filter(|node| node.sweeper.start_if_due(0..1, self.runtime.now())).count();
        if swept == 0 {
            return;
        }
        let redlock = self.clone();
        self.nodes[0].pool.servers.spawn(async move {
            let mut votes = redlock.examine_nodes();
            votes.until(|_| false).await;
            if votes.answers.contains(&Membership::Empty)
                && let Ok(Some(record)) = redlock.latest_record().await
                && redlock.repair_record(record.version).await.is_ok()
            {
                redlock.examine_nodes().until(|_| false).await;
            }
        });
    }

    pub(super) fn examine_nodes(&self) -> Votes<Membership> {
        self.ask(
            |node| async move { node.pool.servers.examine(&*node.pool.owner(0, Effect::None).await?).await },
        )
    }
}
