//! Whether a store is answering, and the circuit breaker that fails new calls fast while it is not.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Store;
use crate::{Error, ErrorKind, Result, telemetry};

/// How long a call that meets an open breaker waits for a probe. A store that is back is so used at once.
const PROBE_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Health {
    /// The latest request failed as unavailable.
    doubted: AtomicBool,
    /// Why it did.
    cause: Mutex<Option<Error>>,
    failed_calls: AtomicU32,
    open: AtomicBool,
    probing: AtomicBool,
    probe_wanted: Arc<Notify>,
    recovered: Notify,
}

impl Store {
    /// Takes note of a request's result. Any answer, a refusal too, shows that the store is there.
    pub(super) fn observe<T>(&self, result: Result<T>) -> Result<T> {
        let health = &self.health;
        if !result.as_ref().is_err_and(Error::is_unavailable) {
            health.failed_calls.store(0, Relaxed);
            if health.open.load(SeqCst) && health.open.swap(false, SeqCst) {
                telemetry::breaker_switched(&self.name, false);
                health.recovered.notify_waiters();
            }
        }
        self.observe_upkeep(result)
    }

    /// The same for a renewal or a release, which leaves the breaker alone: once a lease has ended, a backend may
    /// answer those without the store.
    pub(super) fn observe_upkeep<T>(&self, result: Result<T>) -> Result<T> {
        let cause = result.as_ref().err().filter(|error| error.is_unavailable());
        if let Some(cause) = cause {
            *self.health.cause.lock() = Some(cause.clone());
        }
        self.health.doubted.store(cause.is_some(), Relaxed);
        result
    }

    /// Why the latest request failed, if it did.
    pub(super) fn doubt(&self) -> Option<Error> {
        self.health.doubted.load(Relaxed).then(|| self.health.cause.lock().clone()).flatten()
    }

    /// Counts a user's call that ended as unavailable.
    pub(super) fn call_failed(self: &Arc<Self>) {
        let (health, threshold) = (&self.health, self.policy.breaker_threshold);
        let failed = health.failed_calls.fetch_add(1, Relaxed).saturating_add(1);
        if threshold > 0 && failed >= threshold && !health.open.swap(true, SeqCst) {
            telemetry::breaker_switched(&self.name, true);
            if !health.probing.swap(true, SeqCst) {
                self.runtime.spawn(probe(Arc::downgrade(self), health.probe_wanted.clone()));
            }
        }
    }

    pub(super) fn breaker_is_open(&self) -> bool {
        self.health.open.load(SeqCst)
    }

    /// Fails unless a probe closes the breaker soon.
    pub(super) async fn pass_breaker(&self) -> Result<()> {
        let recovered = self.health.recovered.notified();
        if !self.breaker_is_open() {
            return Ok(());
        }
        self.health.probe_wanted.notify_one();
        tokio::select! {
            () = recovered => Ok(()),
            () = self.runtime.sleep(PROBE_WAIT) => Err(Error::unavailable(match self.doubt() {
                Some(cause) => format!("its circuit breaker is open after: {}", cause.message()),
                None => "its circuit breaker is open".into(),
            })),
        }
    }
}

async fn probe(store: Weak<Store>, wanted: Arc<Notify>) {
    let pauses = ExponentialBuilder::new().with_min_delay(PROBE_WAIT).with_max_delay(PROBE_WAIT * 10);
    for pause in pauses.without_max_times().with_jitter().build() {
        let Some(store) = store.upgrade() else { return };
        let answer = store.ask_once(|backend| async move { backend.read_record().await }).await;
        if answer.is_err_and(|error| error.kind() == ErrorKind::Closed) {
            return;
        }
        if !store.breaker_is_open() {
            store.health.probing.store(false, SeqCst);
            // The breaker may have opened again, and have found this task still probing.
            if !store.breaker_is_open() || store.health.probing.swap(true, SeqCst) {
                return;
            }
        }
        let (least, most) = (store.runtime.sleep(PROBE_WAIT / 4), store.runtime.sleep(pause));
        drop(store);
        least.await;
        tokio::select! {
            () = most => {}
            () = wanted.notified() => {}
        }
    }
}
