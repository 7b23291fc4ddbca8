//! When the next round of renewals is due.

use std::time::Duration;

use crate::Error;
use crate::claim::life::Lease;
use crate::runtime::Moment;

pub(super) struct Timetable {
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

impl Timetable {
    pub(super) fn new(ttl: Duration, rounds_per_ttl: u32) -> Self {
        let rounds_per_ttl = rounds_per_ttl.max(4);
        Self { due: None, last_round: None, last_use: Moment::START, ttl, failure: None, rounds_per_ttl }
    }

    pub(super) fn period(&self, ttl: Duration) -> Duration {
        ttl / self.rounds_per_ttl
    }

    /// Returns whether that is sooner than before.
    pub(super) fn advance(&mut self, due: Moment) -> bool {
        let sooner = self.due.is_none_or(|known| due < known);
        if sooner {
            self.due = Some(due);
        }
        sooner
    }

    /// Has a round come in time for a claim that was just sent. Returns whether that is sooner than before.
    pub(super) fn include(&mut self, lease: Option<Lease>, now: Moment) -> bool {
        (self.last_use, self.ttl) = (now, lease.map_or(self.ttl, |lease| lease.ttl));
        let fresh = lease.map_or(now, |lease| lease.sent);
        self.advance(self.last_round.map_or(fresh, |round| round.max(fresh)) + self.period(self.ttl))
    }
}
