//! Renews a client's claims in one store, on the client's own runtime.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;

use super::Store;
use super::registry::Phase;
use crate::backend::{Claim, Moment, Runtime};
use crate::telemetry;

pub(super) struct Timetable {
    /// When the next round begins. `None` while the client is idle.
    due: Option<Moment>,
    last_round: Option<Moment>,
    /// When a claim was last placed or renewed.
    last_use: Moment,
    /// The TTL that the store last granted.
    ttl: Duration,
}

impl Timetable {
    pub(super) fn new(now: Moment, ttl: Duration) -> Self {
        Self { due: None, last_round: None, last_use: now, ttl }
    }

    /// Returns whether that is sooner than before.
    fn advance(&mut self, due: Moment) -> bool {
        let sooner = self.due.is_none_or(|known| due < known);
        if sooner {
            self.due = Some(due);
        }
        sooner
    }
}

pub(super) async fn run(store: Weak<Store>, alarm: Arc<Notify>, runtime: Runtime) {
    let mut failing = false;
    while let Some(store) = store.upgrade() {
        let (phase, due) = {
            let registry = store.registry.lock();
            (registry.phase, registry.timetable.due)
        };
        if phase == Phase::Closed {
            return;
        }
        if due.is_some_and(|due| due <= runtime.now()) {
            failing = !store.renew_all(failing).await;
        } else {
            drop(store);
            tokio::select! {
                () = runtime.reach(due) => {}
                () = alarm.notified() => {}
            }
        }
    }
}

impl Store {
    fn period(&self, ttl: Duration) -> Duration {
        ttl / self.schedule.renewals_per_ttl.max(4)
    }

    /// Makes sure that a round comes in time for a claim that was just sent. Also after a failure, which may
    /// have left something for the backend to sweep.
    pub(super) fn watch_over(&self, claim: &Claim) {
        let (now, lease) = (self.runtime.now(), claim.lease());
        let timetable = &mut self.registry.lock().timetable;
        timetable.last_use = now;
        timetable.ttl = lease.map_or(timetable.ttl, |lease| lease.ttl);
        let fresh = lease.map_or(now, |lease| lease.sent);
        let fresh = timetable.last_round.map_or(fresh, |round| round.max(fresh));
        if timetable.advance(fresh + self.period(timetable.ttl)) {
            self.alarm.notify_one();
        }
    }

    /// Brings the next round forward, to learn whether the store is there.
    pub(super) fn renew_soon(&self) {
        let timetable = &mut self.registry.lock().timetable;
        let soonest = timetable.last_round.map_or(self.runtime.now(), |round| round + self.short_pause());
        if timetable.advance(soonest) {
            self.alarm.notify_one();
        }
    }

    /// One round. Returns whether it left no claim undecided.
    async fn renew_all(self: &Arc<Self>, failing: bool) -> bool {
        let began = self.runtime.now();
        let (mut claims, mut ttl, last_use) = {
            let mut registry = self.registry.lock();
            registry.timetable.due = None;
            registry.timetable.last_round = Some(began);
            let claims: Vec<_> = registry.live.values().map(|registered| registered.claim.clone()).collect();
            (claims, registry.timetable.ttl, registry.timetable.last_use)
        };
        let idle = claims.is_empty();
        claims.retain(|claim| match (claim.lease(), claim.loss()) {
            (None, _) => false,
            (Some(lease), None) => {
                ttl = ttl.min(lease.ttl);
                true
            }
            // Its work has had the rest of the lease to stop. On a shared lease the claim would stay for good.
            (Some(lease), Some(_)) => {
                if began >= lease.end() {
                    self.free(claim);
                }
                false
            }
        });
        if idle && began - last_use >= ttl {
            return true;
        }

        // Two attempts that hang still leave time for a third before the deadline.
        let timeout = self.policy.request_timeout.min(ttl / 6);
        let (backend, renewed) = (self.backend.clone(), !claims.is_empty());
        // A task of its own, so that not even a backend's panic ends the watchdog.
        let renewal = self.spawn(async move { backend.renew(&claims, timeout).await });
        let mut result = self.runtime.timeout(ttl / 2, renewal).await;
        if renewed {
            result = self.observe_upkeep(result);
            if let Err(error) = &result {
                telemetry::renewal_failed(&self.name, error, !failing);
            }
        }

        let timetable = &mut self.registry.lock().timetable;
        timetable.advance(began + self.period(ttl));
        if renewed {
            timetable.last_use = timetable.last_use.max(began);
        }
        if result.as_ref().is_err_and(|error| renewed || error.is_unavailable()) {
            timetable.advance(began + self.short_pause().min(ttl / 20));
        }
        result.is_ok() || !renewed
    }
}
