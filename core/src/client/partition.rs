//! A part of a store that can fail by itself: how much may be under way there, and whether it answers.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use crate::runtime::Moment;
use crate::{Error, Result};

/// How many acquires a store has under way. More would only wait in the backend, where they could delay renewals,
/// and would be sent after their calls have given up.
const ACQUIRES: usize = 256;
/// The least that each of a store's partitions has.
const FEWEST_ACQUIRES: usize = 32;
/// Releases have room of their own, so none waits behind an acquire.
const RELEASES_PER_ACQUIRE: usize = 4;

/// How long one claim's giving up speaks for others.
const JUST_NOW: Duration = Duration::from_secs(1);

pub(super) struct Partition {
    pub(super) index: usize,
    pub(super) acquires: usize,
    pub(super) releases: Semaphore,
    pub(super) health: Mutex<Health>,
    pub(super) probe_wanted: Notify,
    pub(super) recovered: Notify,
}

#[derive(Default)]
pub(super) struct Health {
    /// Why the latest request failed as unavailable, if it did.
    doubt: Option<Error>,
    /// When the latest request other than a renewal or a release was answered.
    answered: Option<Moment>,
    /// The last claim that spent its retries, if nothing was answered since.
    pub(super) given_up: Option<GivingUp>,
    /// How many calls in a row have ended as unavailable.
    pub(super) failed_calls: u32,
    /// The circuit breaker is open.
    pub(super) open: bool,
    pub(super) probing: bool,
}

#[derive(Clone)]
pub(super) struct GivingUp {
    pub(super) attempt_began: Moment,
    pub(super) ended: Moment,
    pub(super) error: Error,
    /// Its name, if it had the patience of a queued call.
    pub(super) queued: Option<Arc<str>>,
}

impl Partition {
    pub(super) fn all(count: usize) -> Vec<Arc<Self>> {
        let acquires = (ACQUIRES / count.max(1)).max(FEWEST_ACQUIRES);
        let partition = |index| {
            let (health, probe_wanted, recovered) = Default::default();
            let releases = Semaphore::new(acquires * RELEASES_PER_ACQUIRE);
            Arc::new(Self { index, acquires, releases, health, probe_wanted, recovered })
        };
        (0..count.max(1)).map(partition).collect()
    }

    /// Takes note of a request's result. Any answer, a refusal too, shows that the store is there. Returns whether
    /// that closed the breaker.
    pub(super) fn note<T>(&self, result: &Result<T>, now: Moment) -> bool {
        let mut health = self.health.lock();
        health.doubt = outage(result);
        if health.doubt.is_some() {
            return false;
        }
        (health.answered, health.given_up, health.failed_calls) = (Some(now), None, 0);
        std::mem::take(&mut health.open)
    }

    /// The same for a renewal or a release, which leaves the breaker alone: once a lease has ended, a backend may
    /// answer those without the store.
    pub(super) fn note_upkeep<T>(&self, result: &Result<T>) {
        self.health.lock().doubt = outage(result);
    }

    /// The failure, just now, of an attempt that was made on behalf of all who were in line by then.
    pub(super) fn given_up_since(&self, joined: Moment, now: Moment) -> Option<GivingUp> {
        let counts = |failure: &&GivingUp| joined < failure.attempt_began && now - failure.ended < JUST_NOW;
        self.health.lock().given_up.as_ref().filter(counts).cloned()
    }

    pub(super) fn doubt(&self) -> Option<Error> {
        self.health.lock().doubt.clone()
    }

    pub(super) fn answered(&self) -> Moment {
        self.health.lock().answered.unwrap_or(Moment::START)
    }
}

fn outage<T>(result: &Result<T>) -> Option<Error> {
    result.as_ref().err().filter(|error| error.is_unavailable()).cloned()
}
