//! From when a session's timeout certainly counts.
//!
//! The leader expires sessions. It hears of a follower's clients only when it pings that follower, every half
//! tick, and a forwarded write does not count as hearing. So a committed write does not prove that the leader
//! has heard of it. It proves that for a request which the member answered half a tick before the write was
//! sent, because the ping's answer travelled ahead of the write. Opening a connection tells the leader directly.

use std::collections::VecDeque;
use std::time::Duration;

use leasehold_core::backend::Moment;

/// A session lasts at least two ticks, so half a tick is at most this fraction of it.
const HALF_TICK_DIVISOR: u32 = 4;
/// At most this many exchanges are remembered per timeout.
const RESOLUTION: u32 = 50;

#[derive(Clone, Copy)]
struct Exchange {
    sent: Moment,
    answered: Moment,
}

/// The recent exchanges of one connection.
pub struct Lease {
    ttl: Duration,
    opened: Moment,
    heard: Moment,
    exchanges: VecDeque<Exchange>,
}

impl Lease {
    /// `opened` is from before the connection was made.
    pub fn new(opened: Moment, ttl: Duration) -> Self {
        Self { ttl, opened, heard: opened, exchanges: VecDeque::new() }
    }

    pub fn note(&mut self, sent: Moment, answered: Moment) {
        self.heard = self.heard.max(sent);
        if self.exchanges.back().is_none_or(|last| sent - last.sent >= self.ttl / RESOLUTION) {
            self.exchanges.push_back(Exchange { sent, answered });
            while self.exchanges.front().is_some_and(|first| sent - first.sent > self.ttl) {
                self.exchanges.pop_front();
            }
        }
    }

    /// When the last request that got an answer was sent.
    pub fn heard(&self) -> Moment {
        self.heard
    }

    /// The latest start of the session's timeout that a committed write, sent at `sent`, proves.
    pub fn proven_by(&self, sent: Moment) -> Moment {
        let reported = |exchange: &&Exchange| exchange.answered + self.ttl / HALF_TICK_DIVISOR <= sent;
        self.exchanges.iter().rev().find(reported).map_or(self.opened, |exchange| exchange.sent)
    }
}

#[cfg(test)]
mod tests {
    use leasehold_core::backend::Clock;

    use super::*;

    #[test]
    fn a_write_proves_only_what_was_answered_a_quarter_of_the_timeout_before_it() {
        let opened = Clock::real().now();
        let at = |millis| opened + Duration::from_millis(millis);
        let mut lease = Lease::new(opened, Duration::from_secs(4));
        for sent in [400, 800, 1200] {
            lease.note(at(sent), at(sent + 50));
        }
        assert_eq!(lease.proven_by(at(1449)), opened);
        assert_eq!(lease.proven_by(at(1450)), at(400));
        assert_eq!(lease.proven_by(at(2249)), at(800));
        assert_eq!(lease.proven_by(at(9000)), at(1200));
    }
}
