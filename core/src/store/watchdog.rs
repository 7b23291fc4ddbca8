//! The task that owns a store's backend. It renews the client's claims there, and has the record looked at.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Store;
use super::dispatcher::catch_panic;
use crate::backend::{LockBackend, Remains};
use crate::claim::Claim;
use crate::claim::life::{Event, Order};
use crate::health::{self, outage};
use crate::runtime::{Engine, Moment};
use crate::{Error, Loss, Result, telemetry};

impl Store {
    /// `engine` keeps the client's thread going for as long as the store is in use.
    pub(super) fn start_watchdog(self: &Arc<Self>, backend: Arc<dyn LockBackend>, engine: Arc<Engine>) {
        let store = Arc::downgrade(self);
        let dispatcher = self.dispatcher.clone();
        self.runtime.spawn(async move {
            watch(&store, &*backend).await;
            // Every guard keeps its store alive, so no work runs under what is left.
            if !dispatcher.is_closed() {
                dispatcher.close();
                engine.runtime.within(dispatcher.policy.request_timeout, backend.close(Remains::Free)).await;
            }
        });
    }

    /// Why the last renewal failed, if it did.
    pub(crate) fn renewal_error(&self) -> Option<Error> {
        self.state.lock().renewals.failure.clone().map(|error| error.in_store(&self.name))
    }

    /// Has a round come in time for a claim that was just sent. Also after a failure, which may have left
    /// something for the backend to sweep.
    pub(super) fn watch_over(&self, claim: &Claim) {
        let lease = claim.life().lease();
        if self.state.lock().renewals.include(lease, self.runtime.now()) {
            self.alarm.notify_one();
        }
    }

    /// Brings the next round forward, to learn whether the store is there and still has the claims.
    pub(crate) fn renew_soon(&self) {
        let renewals = &mut self.state.lock().renewals;
        let soonest =
            renewals.last_round.map_or(self.runtime.now(), |round| round + self.policy.short_pause());
        if renewals.bring_forward(soonest) {
            self.alarm.notify_one();
        }
    }

    /// The claims that the store may have, in an order that is the same on every run.
    pub(super) fn claims(&self) -> Vec<Arc<Claim>> {
        let mut claims: Vec<_> = self.state.lock().claims.values().map(|(claim, _)| claim.clone()).collect();
        claims.sort_unstable_by_key(|claim| claim.id());
        claims
    }

    async fn renew_all(self: &Arc<Self>, backend: &dyn LockBackend) {
        let began = self.runtime.now();
        let (last_ttl, last_use) = {
            let renewals = &mut self.state.lock().renewals;
            renewals.due = None;
            renewals.last_round = Some(began);
            (renewals.ttl, renewals.last_use)
        };
        let mut claims = self.claims();
        if claims.is_empty() && began - last_use >= last_ttl {
            return;
        }
        claims.retain(|claim| {
            let order = claim.step(Event::Review);
            self.free_lost(claim, order);
            order == Some(Order::Renew)
        });
        if !claims.is_empty() || self.namespace.has_vanished_claims() {
            self.look_at_record();
        }
        let ttl =
            claims.iter().filter_map(|claim| claim.life().lease()).fold(last_ttl, |ttl, it| ttl.min(it.ttl));

        // Two attempts that hang still leave time for a third before the deadline.
        let renewal = backend.renew(&claims, self.policy.request_timeout.min(ttl / 6));
        let result = self.runtime.timeout(ttl / 2, catch_panic(renewal)).await;
        self.end_round(began, ttl, !claims.is_empty(), result);
    }

    fn end_round(&self, began: Moment, ttl: Duration, had_claims: bool, result: Result<()>) {
        let mut state = self.state.lock();
        let renewals = &mut state.renewals;
        renewals.bring_forward(began + renewals.period(ttl));
        if result.as_ref().is_err_and(|error| had_claims || error.is_unavailable()) {
            renewals.bring_forward(began + self.policy.short_pause().min(ttl / 20));
        }
        if !had_claims {
            return;
        }
        renewals.last_use = renewals.last_use.max(began);
        let is_first_failure = renewals.failure.is_none();
        renewals.failure = result.clone().err();
        drop(state);
        // A failure does not say which partition it was in.
        if result.is_ok() || self.dispatcher.only_partition().is_some() {
            for partition in &self.dispatcher.partitions {
                partition.handle_event(health::Event::Upkeep(outage(&result)));
            }
        }
        if let Err(error) = result {
            let store = self.name.clone();
            self.runtime.report(move || telemetry::renewal_failed(&store, &error, is_first_failure));
        }
    }

    /// Reads the record beside the renewals, which never wait for it. That finds a store that has lost data while
    /// this client only held its locks, and the claims that an operator has evicted.
    fn look_at_record(self: &Arc<Self>) {
        if self.is_foreign {
            return;
        }
        let store = Arc::downgrade(self);
        let namespace = self.namespace.clone();
        self.runtime.spawn(async move {
            // After a failure, the next round looks again.
            let Ok(evicted) = namespace.refresh().await.map(|known| known.ledger.history.evicted()) else {
                return;
            };
            let Some(store) = store.upgrade() else { return };
            for id in evicted {
                let claim = store.state.lock().claims.get(&id).map(|(claim, _)| claim.clone());
                if let Some(claim) = claim.filter(|claim| claim.loss().is_none()) {
                    store.give_up_evicted(claim);
                }
            }
        });
    }

    /// An evicted claim is lost at once. It is released when its guard ends, or after half a TTL for its work to stop.
    fn give_up_evicted(self: &Arc<Self>, claim: Arc<Claim>) {
        claim.step(Event::Lose(Loss::Removed));
        let Some(lease) = claim.life().lease().filter(|_| claim.life().may_have_work()) else { return };
        let store = Arc::downgrade(self);
        let time_to_stop = self.runtime.sleep(lease.ttl / 2);
        self.runtime.spawn(async move {
            time_to_stop.await;
            if let Some(store) = store.upgrade() {
                store.free_lost(&claim, claim.step(Event::Leave));
            }
        });
    }
}

/// Runs rounds of renewals until the store is closed or has gone.
async fn watch(store: &Weak<Store>, backend: &dyn LockBackend) {
    let Some((mut signals, mut vanished)) = store
        .upgrade()
        .map(|store| (store.policy.signals.subscribe(), store.namespace.vanished().subscribe()))
    else {
        return;
    };
    let mut wants_round = false;
    while let Some(store) = store.upgrade().filter(|store| !store.dispatcher.is_closed()) {
        if std::mem::take(&mut wants_round) {
            store.renew_soon();
            if store.namespace.has_vanished_claims() {
                store.look_at_record();
            }
        }
        let due = store.state.lock().renewals.due;
        if due.is_some_and(|due| due <= store.runtime.now()) {
            store.renew_all(backend).await;
            continue;
        }
        let runtime = store.runtime.clone();
        let alarm = store.alarm.clone();
        drop(store);
        tokio::select! {
            biased;
            () = runtime.sleep_until(due) => {}
            () = alarm.notified() => {}
            Ok(()) = signals.changed() => wants_round = true,
            Ok(()) = vanished.changed() => wants_round = true,
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.dispatcher.closing.cancel();
        self.alarm.notify_one();
    }
}
