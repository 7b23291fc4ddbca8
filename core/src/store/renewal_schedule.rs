//! When the next round of renewals is due.

use std::time::Duration;

use crate::Error;
use crate::claim::life::Lease;
use crate::runtime::Moment;

/// With fewer, a claim that was removed would not be noticed within a third of the TTL.
const FEWEST_ROUNDS_PER_TTL: u32 = 4;

pub(super) struct RenewalSchedule {
    /// When the next round begins. `None` while the client is idle.
    pub(super) due: Option<Moment>,
    pub(super) last_round: Option<Moment>,
    /// When a claim was last placed or renewed.
    pub(super) last_use: Moment,
    /// The TTL that the store last granted.
    pub(super) ttl: Duration,
    /// Why the last round left a claim undecided, if it did.
    pub(super) failure: Option<Error>,
    rounds_per_ttl: u32,
}

impl RenewalSchedule {
    pub(super) fn new(ttl: Duration, rounds_per_ttl: u32) -> Self {
        let rounds_per_ttl = rounds_per_ttl.max(FEWEST_ROUNDS_PER_TTL);
        Self { due: None, last_round: None, last_use: Moment::START, ttl, failure: None, rounds_per_ttl }
    }

    pub(super) fn period(&self, ttl: Duration) -> Duration {
        ttl / self.rounds_per_ttl
    }

    /// Has a round begin no later than `due`. Returns whether that is sooner than before.
    pub(super) fn bring_forward(&mut self, due: Moment) -> bool {
        let is_sooner = self.due.is_none_or(|known| due < known);
        if is_sooner {
            self.due = Some(due);
        }
        is_sooner
    }

    /// Has a round come in time for a claim that was just sent. Returns whether that is sooner than before.
    pub(super) fn include(&mut self, lease: Option<Lease>, now: Moment) -> bool {
        self.last_use = now;
        self.ttl = lease.map_or(self.ttl, |lease| lease.ttl);
        let lease_began = lease.map_or(now, |lease| lease.sent);
        let counts_from = self.last_round.map_or(lease_began, |round| round.max(lease_began));
        self.bring_forward(counts_from + self.period(self.ttl))
    }
}
