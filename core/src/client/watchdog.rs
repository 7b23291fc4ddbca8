//! Renews a client's claims in one store, on the client's own runtime.

use std::sync::Arc;
use std::time::Duration;

use super::remote::contained;
use super::{Phase, Store};
use crate::claim::Claim;
use crate::claim::life::{Event, Order};
use crate::{Error, telemetry};

/// While claims are in use, the client's thread wakes this often. A call's timer that ends later than that can then be
/// set without waking it, which would cost more than all the rest of the call.
const TICK: Duration = Duration::from_secs(1);

impl Store {
    pub(super) fn start_watchdog(self: &Arc<Self>) {
        let (store, alarm, runtime) = (Arc::downgrade(self), self.alarm.clone(), self.runtime.clone());
        self.runtime.spawn(async move {
            while let Some(store) = store.upgrade().filter(|store| store.state.lock().phase != Phase::Closed)
            {
                let (due, now) = (store.state.lock().timetable.due, runtime.now());
                if due.is_some_and(|due| due <= now) {
                    store.renew_all().await;
                    continue;
                }
                drop(store);
                tokio::select! {
                    biased;
                    () = runtime.reach(due.map(|due| due.min(now + TICK))) => {}
                    () = alarm.notified() => {}
                }
            }
        });
    }

    /// Why the last renewal failed, if it did.
    pub(crate) fn renewal_error(&self) -> Option<Error> {
        self.state.lock().timetable.failure.clone().map(|error| error.in_store(&self.name))
    }

    /// Has a round come in time for a claim that was just sent. Also after a failure, which may have left
    /// something for the backend to sweep.
    pub(super) fn watch_over(&self, claim: &Claim) {
        let lease = claim.life().lease();
        if self.state.lock().timetable.include(lease, self.runtime.now()) {
            self.alarm.notify_one();
        }
    }

    /// Brings the next round forward, to learn whether the store is there.
    pub(super) fn renew_soon(&self) {
        let timetable = &mut self.state.lock().timetable;
        let soonest =
            timetable.last_round.map_or(self.runtime.now(), |round| round + self.policy.short_pause());
        if timetable.advance(soonest) {
            self.alarm.notify_one();
        }
    }

    /// The claims that the store may have, in an order that is the same on every run.
    pub(super) fn claims(&self) -> Vec<Arc<Claim>> {
        let mut claims: Vec<_> = self.state.lock().claims.values().map(|(claim, _)| claim.clone()).collect();
        claims.sort_unstable_by_key(|claim| claim.id());
        claims
    }

    async fn renew_all(self: &Arc<Self>) {
        let began = self.runtime.now();
        let (mut ttl, last_use) = {
            let timetable = &mut self.state.lock().timetable;
            (timetable.due, timetable.last_round) = (None, Some(began));
            (timetable.ttl, timetable.last_use)
        };
        let mut claims = self.claims();
        if claims.is_empty() && began - last_use >= ttl {
            return;
        }
        claims.retain(|claim| {
            let order = claim.step(Event::Review);
            self.free(claim, order);
            order == Some(Order::Renew)
        });
        ttl =
            claims.iter().filter_map(|claim| claim.life().lease()).fold(ttl, |ttl, lease| ttl.min(lease.ttl));

        // Two attempts that hang still leave time for a third before the deadline.
        let renewal = self.backend.renew(&claims, self.policy.request_timeout.min(ttl / 6));
        let (result, renewed) = (self.runtime.timeout(ttl / 2, contained(renewal)).await, !claims.is_empty());

        let mut state = self.state.lock();
        let timetable = &mut state.timetable;
        timetable.advance(began + timetable.period(ttl));
        if result.as_ref().is_err_and(|error| renewed || error.is_unavailable()) {
            timetable.advance(began + self.policy.short_pause().min(ttl / 20));
        }
        if renewed {
            timetable.last_use = timetable.last_use.max(began);
            let first = std::mem::replace(&mut timetable.failure, result.clone().err()).is_none();
            drop(state);
            // A failure does not say which partition it was in.
            let concerned = self.partitions.iter().filter(|_| result.is_ok() || self.whole().is_some());
            concerned.for_each(|partition| partition.note_upkeep(&result));
            if let (Err(error), store) = (result, self.name.clone()) {
                self.runtime.report(move || telemetry::renewal_failed(&store, &error, first));
            }
        }
    }
}
