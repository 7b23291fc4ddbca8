//! Metrics and log events. Metrics are labelled by store and route, never by lock name.
//!
//! A recorder or a subscriber may block. So only what happens in a user's own call is reported there, and all else
//! through [`Runtime::report`].

use std::sync::Arc;
use std::time::Duration;

use metrics::{Key, Label, Level, Metadata, counter, gauge, with_recorder};

use crate::runtime::Runtime;
use crate::{Error, Loss};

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

    pub(crate) fn granted(&self, name: &str, waited: Duration) {
        with_recorder(|recorder| {
            recorder.register_histogram(&self.wait, &METADATA).record(waited);
            recorder.register_counter(&self.granted, &METADATA).increment(1);
        });
        tracing::debug!(target: "leasehold", store = &*self.store, lock = ?name, ?waited, "lock granted");
    }

    pub(crate) fn refused(&self, name: &str, error: &Error, waited: Duration) {
        with_recorder(|recorder| recorder.register_histogram(&self.wait, &METADATA)).record(waited);
        counter!("leasehold_acquires_total", self.with("outcome", error.kind().as_str())).increment(1);
        tracing::debug!(target: "leasehold", store = &*self.store, lock = ?name, %error, "lock not granted");
    }

    pub(crate) fn hold_began(&self) {
        with_recorder(|recorder| recorder.register_gauge(&self.held, &METADATA)).increment(1);
    }

    pub(crate) fn hold_ended(self: &Arc<Self>, held: Duration) {
        let metrics = self.clone();
        let report = move || {
            with_recorder(|recorder| {
                recorder.register_gauge(&metrics.held, &METADATA).decrement(1);
                recorder.register_histogram(&metrics.hold, &METADATA).record(held);
            });
        };
        // As a rule a guard ends in the application, but that of a run once per period ends on the client's thread.
        if self.runtime.runs_elsewhere() { report() } else { self.runtime.report(report) }
    }

    pub(crate) fn waiters_changed(self: &Arc<Self>, by: f64) {
        let metrics = self.clone();
        self.runtime.report(move || {
            with_recorder(|recorder| recorder.register_gauge(&metrics.waiters, &METADATA)).increment(by);
        });
    }

    pub(crate) fn lost(&self, name: &Arc<str>, loss: Loss) {
        let labels = self.with("reason", loss.as_str());
        self.runtime.report(move || counter!("leasehold_losses_total", labels).increment(1));
        self.warn(name, format!("lock lost: {loss}"));
    }

    pub(crate) fn unmarked(&self, name: &Arc<str>, error: Error) {
        let store = self.store.clone();
        let name = name.clone();
        self.runtime.report(move || {
            tracing::warn!(target: "leasehold", store = &*store, lock = ?name, %error, "a run left no mark");
        });
    }

    pub(crate) fn long_wait(&self, name: &Arc<str>, threshold: Duration) {
        self.warn(name, format!("still waiting after {threshold:?}"));
    }

    pub(crate) fn long_hold(&self, name: &Arc<str>, threshold: Duration) {
        self.warn(name, format!("still held after {threshold:?}"));
    }

    pub(crate) fn waits_for_itself(&self, name: &Arc<str>) {
        let message =
            "waiting behind a guard that this same task took; to re-enter a lock, take it through an owner";
        self.warn(name, message.into());
    }

    fn warn(&self, name: &Arc<str>, message: String) {
        let store = self.store.clone();
        let name = name.clone();
        self.runtime
            .report(move || tracing::warn!(target: "leasehold", store = &*store, lock = ?name, "{message}"));
    }

    fn with(&self, key: &'static str, value: &'static str) -> Vec<Label> {
        self.labels.iter().cloned().chain([Label::new(key, value)]).collect()
    }
}

/// Counts a failed renewal, and warns of the first in a row.
pub(crate) fn renewal_failed(store: &Arc<str>, error: &Error, first: bool) {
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

/// `pause` is the error that a try gets, or `None` when the pause is over.
pub(crate) fn pause_switched(store: &Arc<str>, pause: Option<&Error>) {
    gauge!("leasehold_paused", "store" => store.clone()).set(u8::from(pause.is_some()));
    match pause {
        Some(pause) => tracing::warn!(target: "leasehold", store = &**store, "{}", pause.message()),
        None => tracing::info!(target: "leasehold", store = &**store, "the pause is over"),
    }
}
