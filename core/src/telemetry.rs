//! Metrics and log events. Metrics are labelled by store and route, never by lock name.
//!
//! A recorder or a subscriber may block. So only what happens in a user's own call is reported there, and all else
//! through [`Runtime::report`].

use std::sync::Arc;
use std::time::Duration;

use metrics::{Key, Label, Level, Metadata, counter, gauge, with_recorder};

use crate::runtime::Runtime;
use crate::{Loss, Result};

static METADATA: Metadata<'static> = Metadata::new("leasehold", Level::INFO, None);

/// The metrics of one route. Keys of the hot path are built once, but looked up at each use, so that a
/// recorder installed after the client still gets them.
pub(crate) struct RouteMetrics {
    pub(crate) runtime: Runtime,
    store: Arc<str>,
    labels: Vec<Label>,
    granted: Key,
    wait: Key,
    hold: Key,
    held: Key,
    waiters: Key,
}

impl RouteMetrics {
    pub(crate) fn new(store: &Arc<str>, route: &str, runtime: Runtime) -> Self {
        let labels = vec![Label::new("store", store.clone()), Label::new("route", Arc::<str>::from(route))];
        let key = |name: &'static str| Key::from_parts(name, labels.clone());
        Self {
            runtime,
            store: store.clone(),
            granted: key("leasehold_acquires_total")
                .with_extra_labels(vec![Label::new("outcome", "granted")]),
            wait: key("leasehold_wait_seconds"),
            hold: key("leasehold_hold_seconds"),
            held: key("leasehold_held"),
            waiters: key("leasehold_waiters"),
            labels,
        }
    }

    pub(crate) fn acquired<T>(&self, name: &str, result: &Result<T>, waited: Duration) {
        with_recorder(|recorder| recorder.register_histogram(&self.wait, &METADATA)).record(waited);
        match result {
            Ok(_) => {
                with_recorder(|recorder| recorder.register_counter(&self.granted, &METADATA)).increment(1);
                tracing::debug!(target: "leasehold", store = &*self.store, lock = ?name, ?waited, "lock granted");
            }
            Err(error) => {
                counter!("leasehold_acquires_total", self.with("outcome", error.kind().as_str()))
                    .increment(1);
                tracing::debug!(target: "leasehold", store = &*self.store, lock = ?name, %error, "lock not granted");
            }
        }
    }

    pub(crate) fn hold_began(&self) {
        with_recorder(|recorder| recorder.register_gauge(&self.held, &METADATA)).increment(1);
    }

    pub(crate) fn hold_ended(&self, held: Duration) {
        with_recorder(|recorder| {
            recorder.register_gauge(&self.held, &METADATA).decrement(1);
            recorder.register_histogram(&self.hold, &METADATA).record(held);
        });
    }

    pub(crate) fn waiters_changed(&self, by: f64) {
        with_recorder(|recorder| recorder.register_gauge(&self.waiters, &METADATA)).increment(by);
    }

    pub(crate) fn lost(&self, name: &Arc<str>, loss: Loss) {
        let (store, name, labels) = (self.store.clone(), name.clone(), self.with("reason", loss.as_str()));
        self.runtime.report(move || {
            counter!("leasehold_losses_total", labels).increment(1);
            tracing::warn!(target: "leasehold", store = &*store, lock = ?name, "lock lost: {loss}");
        });
    }

    pub(crate) fn unmarked(&self, name: &str, error: crate::Error) {
        tracing::warn!(target: "leasehold", store = &*self.store, lock = ?name, %error, "a run left no mark");
    }

    pub(crate) fn long_wait(&self, name: &str, threshold: Duration) {
        tracing::warn!(target: "leasehold", store = &*self.store, lock = ?name, "still waiting after {threshold:?}");
    }

    pub(crate) fn long_hold(&self, name: &Arc<str>, threshold: Duration) {
        let (store, name) = (self.store.clone(), name.clone());
        self.runtime.report(move || {
            tracing::warn!(target: "leasehold", store = &*store, lock = ?name, "still held after {threshold:?}");
        });
    }

    fn with(&self, key: &'static str, value: &'static str) -> Vec<Label> {
        self.labels.iter().cloned().chain([Label::new(key, value)]).collect()
    }
}

/// Counts a failed renewal, and warns of the first in a row.
pub(crate) fn renewal_failed(store: &Arc<str>, error: &crate::Error, first: bool) {
    counter!("leasehold_renewal_failures_total", "store" => store.clone()).increment(1);
    if first {
        tracing::warn!(target: "leasehold", store = &**store, %error, "renewal failed; retrying");
    }
}

pub(crate) fn breaker_switched(store: &Arc<str>, open: bool) {
    gauge!("leasehold_breaker_open", "store" => store.clone()).set(u8::from(open));
    if open {
        tracing::warn!(target: "leasehold", store = &**store, "store is down; failing new requests fast");
    } else {
        tracing::info!(target: "leasehold", store = &**store, "store is back");
    }
}
