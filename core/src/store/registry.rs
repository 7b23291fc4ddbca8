//! The claims that a client has, or may have, in a store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::watchdog::Timetable;
use super::{Store, shrink};
use crate::backend::{Claim, ClaimId, Moment};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// No new claim is made or granted.
    Closing,
    /// The backend is called no more.
    Closed,
}

pub(super) struct Registry {
    /// Whoever takes a claim out of here is the one to release it.
    pub(super) live: HashMap<ClaimId, Registered>,
    /// How many live claims have a guard.
    pub(super) held: usize,
    /// How many releases are under way.
    pub(super) departing: usize,
    /// How many of those are of claims that the store had confirmed.
    pub(super) owed: usize,
    pub(super) phase: Phase,
    pub(super) timetable: Timetable,
    first_id: ClaimId,
    made: u64,
}

pub(super) struct Registered {
    pub(super) claim: Arc<Claim>,
    pub(super) held: bool,
}

impl Registry {
    pub(super) fn new(now: Moment, ttl: Duration) -> Self {
        Self {
            live: HashMap::new(),
            held: 0,
            departing: 0,
            owed: 0,
            phase: Phase::Open,
            timetable: Timetable::new(now, ttl),
            first_id: ClaimId::random(),
            made: 0,
        }
    }

    pub(super) fn ensure_open(&self) -> Result<()> {
        if self.phase == Phase::Open { Ok(()) } else { Err(closed()) }
    }

    pub(super) fn add(&mut self, make: impl FnOnce(ClaimId) -> Arc<Claim>) -> Result<Arc<Claim>> {
        self.ensure_open()?;
        self.made += 1;
        let claim = make(self.first_id.plus(self.made));
        self.live.insert(claim.id(), Registered { claim: claim.clone(), held: false });
        Ok(claim)
    }

    /// Notes that work is about to run under the claim, unless `close` has begun.
    pub(super) fn hold(&mut self, id: ClaimId) -> Result<()> {
        self.ensure_open()?;
        if let Some(registered) = self.live.get_mut(&id) {
            registered.held = true;
            self.held += 1;
        }
        Ok(())
    }

    /// Returns whether the claim was still live.
    pub(super) fn remove(&mut self, id: ClaimId) -> bool {
        let Some(registered) = self.live.remove(&id) else { return false };
        self.held -= usize::from(registered.held);
        shrink(&mut self.live);
        true
    }
}

impl Store {
    /// Resolves once the registry is as wanted, which must come about by claims going.
    pub(super) async fn until(&self, wanted: impl Fn(&Registry) -> bool) {
        loop {
            let emptier = self.emptier.notified();
            if wanted(&self.registry.lock()) {
                return;
            }
            emptier.await;
        }
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the client is closed")
}
