//! When a command gets TERM and KILL, counted back from its guard's deadline.

use std::time::Duration;

use leasehold::{Guard, Loss};

use super::clock;
use crate::failure::{Failure, Result, status};
use crate::output::span;

/// A guard has 0.9 T after a renewal and is renewed every T/4. With a third of T set aside for stopping, an
/// outage of T/4 still stops nothing.
const TTL_PER_KILL_AFTER: u32 = 3;

const LONGEST_LEAD: Duration = Duration::from_millis(100);

const SHORTEST_TICK: Duration = Duration::from_millis(2);

pub struct Timing {
    /// The time from TERM to KILL.
    pub kill_after: Duration,
    /// How far KILL comes ahead of the deadline, at which a `max_hold` frees the lock without any margin.
    lead: Duration,
    ttl: Duration,
    granted: Duration,
    /// The limit in force, and what to say when it is reached.
    max_hold: Option<(Duration, &'static str)>,
}

impl Timing {
    /// Fits the options `--kill-after` and `--max-hold` to the TTL that was granted, and returns once the guard
    /// has enough time left to start.
    pub async fn settle(
        guard: &Guard,
        kill_after: Option<Duration>,
        max_hold: Option<Duration>,
    ) -> Result<Self> {
        let granted = clock::now();
        let ttl = guard.ttl();
        let valid = guard.valid_for();
        // A short `max_hold` shows in `valid`, and must not be used up by stopping.
        let kill_after = kill_after.unwrap_or((ttl / 10).min(valid / 5));
        let needed = kill_after * TTL_PER_KILL_AFTER;
        if needed > ttl {
            let message = format_args!(
                "--kill-after {} needs a ttl of at least {}, and the store granted {}; \
                 raise `ttl`, or lower --kill-after to {}",
                span(kill_after),
                span(needed),
                span(ttl),
                span(ttl / TTL_PER_KILL_AFTER)
            );
            return Err(Failure::new(status::USAGE, message));
        }
        let when_reached = if guard.max_hold() == max_hold {
            "--max-hold was reached"
        } else {
            "its route's max_hold was reached"
        };
        let max_hold = guard.max_hold().map(|most| (most, when_reached));
        let timing = Self { kill_after, lead: (valid / 20).min(LONGEST_LEAD), ttl, granted, max_hold };
        // A grant that came late in its lease needs a renewal first.
        while clock::until(timing.kill_time(guard)) <= kill_after {
            match tokio::time::timeout(timing.tick(), guard.lost()).await {
                Ok(Loss::MaxHold) => {
                    let message =
                        "the lock's max_hold leaves no time to run; raise it, or lower --kill-after";
                    return Err(Failure::new(status::USAGE, message));
                }
                Ok(loss) => {
                    let message = format!("the lock was lost before the command could start: {loss}");
                    return Err(Failure::new(status::LOST, message));
                }
                Err(_) => {}
            }
        }
        Ok(timing)
    }

    /// When the command must get KILL, unless the lock is renewed before.
    pub fn kill_time(&self, guard: &Guard) -> Duration {
        // The clock is read first, so a pause in between can only make this earlier.
        let now = clock::now();
        now + guard.valid_for().saturating_sub(self.lead)
    }

    /// The limit on the hold that sets this kill time, if one does.
    pub fn limit_reached(&self, kill_time: Duration) -> Option<&'static str> {
        let (most, words) = self.max_hold?;
        (kill_time + self.lead + self.tick() >= self.granted.saturating_add(most)).then_some(words)
    }

    /// The time from TERM to KILL once the lock is lost. It is far less than an evicted holder is given.
    pub fn short_grace(&self) -> Duration {
        self.kill_after.min(self.ttl / 10)
    }

    /// How often to look for a renewal.
    pub fn tick(&self) -> Duration {
        (self.ttl / 20).clamp(SHORTEST_TICK, clock::LONGEST_SLEEP)
    }

    /// What is left of a time that counts from the grant.
    pub fn left_of(&self, time: Duration) -> Duration {
        clock::until(self.granted + time)
    }
}
