//! Work under a guard, and the evidence of when the guard was valid.
//!
//! A guard counts as valid from a clock reading after its grant to the last reading that came before a true
//! `is_held()`. A lost guard stays lost, so it was valid all the while, wherever a freeze or a kill fell.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use leasehold::{Guard, Locks};
use tokio::time::sleep;

use super::hold::Hold;
use super::wire::Wire;
use crate::history::{Event, Time};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(25);

/// Does one of a client's jobs.
pub(super) struct Worker<'a> {
    pub locks: &'a Locks,
    pub wire: &'a Arc<Wire>,
    pub job: usize,
    pub rest: Duration,
    pub rng: Rng,
}

impl Worker<'_> {
    /// Reads the counters of an exclusive hold, keeps it for `length`, adds 1 to each, and releases.
    pub(super) async fn work(&mut self, hold: Hold, asked: Time, length: Duration) -> leasehold::Result<()> {
        let (guard, limit, locks) = (self.wire.next_guard(), hold.limit(), hold.locks());
        let granted = Time::now();
        self.wire.note(granted, Event::Granted { guard, job: self.job, asked, limit, locks: locks.clone() });
        let mut held = self.sample(guard, &hold).await;

        let mut updates = Vec::new();
        for lock in locks.iter().filter(|_| limit == 1) {
            updates.extend(self.wire.access(guard, lock, None).await.map(|value| (lock, value + 1)));
        }
        // A holder that has lost its lock works on, as a careless one would, so only the fence stops its write.
        // A leader would never end that way.
        while Time::now() < granted + length
            && !self.wire.is_finishing()
            && (held || !matches!(hold, Hold::Term(..)))
        {
            sleep(SAMPLE_INTERVAL.min(granted + length - Time::now())).await;
            held = held && self.sample(guard, &hold).await;
        }
        for (lock, value) in updates {
            self.wire.access(guard, lock, Some(value)).await;
        }

        if held && self.sample(guard, &hold).await {
            self.wire.note(Time::now(), Event::Ended { guard, loss: None });
        }
        if self.rng.u8(..4) == 0 { Ok(()) } else { hold.release().await }
    }

    async fn sample(&self, guard: u64, hold: &Hold) -> bool {
        let at = Time::now();
        let held = hold.is_held();
        let event = if held {
            let valid_for = hold.guards().iter().map(Guard::valid_for).min().unwrap_or_default();
            Event::Held { guard, valid_for }
        } else {
            Event::Ended { guard, loss: Some(hold.lost().await.as_str().into()) }
        };
        self.wire.note(at, event);
        held
    }
}
