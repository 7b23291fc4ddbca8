//! From when a session's timeout certainly counts.
//!
//! The leader expires sessions. It hears of a follower's clients only in the answer to its ping, every half
//! tick, and a forwarded write does not count as hearing. It takes two committed writes to prove that it heard:
//!
//! 1. The first write's commit reached the member behind a ping that left at most half a tick before the write.
//!    So the member has reported every request that it had answered by then.
//! 2. The second write, sent after that commit, reached the leader behind the report.
//!
//! Opening a connection tells the leader directly.

use std::collections::VecDeque;
use std::time::Duration;

use leasehold_core::backend::Moment;

/// A session lasts at least two ticks, so half a tick is at most this fraction of it.
const HALF_TICK_DIVISOR: u32 = 4;
/// At most this many exchanges of a kind are remembered per timeout.
const RESOLUTION: u32 = 50;

/// When recent requests were sent and answered, oldest first.
#[derive(Default)]
struct Exchanges(VecDeque<(Moment, Moment)>);

impl Exchanges {
    fn note(&mut self, sent: Moment, answered: Moment, ttl: Duration) {
        if self.0.back().is_none_or(|(last, _)| sent - *last >= ttl / RESOLUTION) {
            self.0.push_back((sent, answered));
            while self.0.front().is_some_and(|(first, _)| sent - *first > ttl) {
                self.0.pop_front();
            }
        }
    }

    /// When the latest was sent that had its answer `ahead` of `moment`.
    fn latest_before(&self, moment: Moment, ahead: Duration) -> Option<Moment> {
        self.0.iter().rev().find(|(_, answered)| *answered + ahead <= moment).map(|(sent, _)| *sent)
    }
}

/// The recent exchanges of one connection.
pub struct Lease {
    ttl: Duration,
    opened: Moment,
    /// When the last request was sent that got an answer.
    pub heard: Moment,
    /// When the last heartbeat was sent.
    pub last_heartbeat: Moment,
    requests: Exchanges,
    commits: Exchanges,
}

impl Lease {
    /// `opened` is from before the connection was made.
    pub fn new(opened: Moment, ttl: Duration) -> Self {
        Self {
            ttl,
            opened,
            heard: opened,
            last_heartbeat: opened,
            requests: Exchanges::default(),
            commits: Exchanges::default(),
        }
    }

    /// Takes note of any request that was answered.
    pub fn note(&mut self, sent: Moment, answered: Moment) {
        self.heard = self.heard.max(sent);
        self.requests.note(sent, answered, self.ttl);
    }

    /// Takes note that such a request went through a quorum.
    pub fn note_commit(&mut self, sent: Moment, answered: Moment) {
        self.commits.note(sent, answered, self.ttl);
    }

    /// The latest start of the session's timeout that a committed write, sent at `sent`, proves.
    pub fn proven_by(&self, sent: Moment) -> Moment {
        let earlier_write = self.commits.latest_before(sent, Duration::ZERO);
        let reported = |write| self.requests.latest_before(write, self.ttl / HALF_TICK_DIVISOR);
        earlier_write.and_then(reported).unwrap_or(self.opened)
    }
}

#[cfg(test)]
mod tests {
    use leasehold_core::backend::Clock;

    use super::*;

    #[test]
    fn a_write_proves_only_what_was_answered_a_quarter_of_the_timeout_before_an_earlier_write() {
        let opened = Clock::real().now();
        let at = |millis| opened + Duration::from_millis(millis);
        let mut lease = Lease::new(opened, Duration::from_secs(4));
        for sent in [400, 800, 1200] {
            lease.note(at(sent), at(sent + 50));
        }
        assert_eq!(lease.proven_by(at(3000)), opened, "reads alone prove nothing");
        for sent in [1449, 1850, 2249] {
            lease.note_commit(at(sent), at(sent + 50));
        }
        assert_eq!(lease.proven_by(at(1899)), opened);
        assert_eq!(lease.proven_by(at(1900)), at(800));
        assert_eq!(lease.proven_by(at(9000)), at(800));
    }
}
