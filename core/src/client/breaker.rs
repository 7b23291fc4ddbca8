//! The circuit breaker, which fails new calls fast while their partition does not answer.

use std::sync::{Arc, Weak};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::Store;
use super::partition::Partition;
use crate::backend::Scan;
use crate::{Error, Result, telemetry};

/// How long a call that meets an open breaker waits for a probe. A store that is back is so used at once.
const PROBE_WAIT: Duration = Duration::from_millis(100);

impl Store {
    pub(super) fn partition(&self, name: &str) -> &Arc<Partition> {
        &self.partitions[self.backend.partition(name) % self.partitions.len()]
    }

    /// The partition that a request with no name speaks for, if there is but one.
    pub(super) fn whole(&self) -> Option<&Arc<Partition>> {
        self.partitions.first().filter(|_| self.partitions.len() == 1)
    }

    /// Takes note of a request's result.
    pub(super) fn observe<T>(&self, partition: &Partition, result: &Result<T>) {
        if partition.note(result, self.runtime.now()) {
            partition.recovered.notify_waiters();
            self.breaker_switched();
        }
    }

    fn breaker_switched(&self) {
        let (name, open) = (self.name.clone(), self.partitions.iter().any(|it| it.health.lock().open));
        self.runtime.report(move || telemetry::breaker_switched(&name, open));
    }

    /// Counts a user's call that ended as unavailable.
    pub(super) fn call_failed(self: &Arc<Self>, name: &Arc<str>) {
        let (partition, threshold) = (self.partition(name), self.policy.breaker_threshold);
        let mut health = partition.health.lock();
        health.failed_calls = health.failed_calls.saturating_add(1);
        if threshold > 0 && health.failed_calls >= threshold && !health.open {
            health.open = true;
            let probing = std::mem::replace(&mut health.probing, true);
            drop(health);
            self.breaker_switched();
            if !probing {
                self.runtime.spawn(probe(Arc::downgrade(self), partition.clone(), name.clone()));
            }
        }
    }

    /// Fails if the name's breaker is open, unless a probe closes it soon.
    pub(super) async fn pass_breaker(&self, name: &str) -> Result<()> {
        let partition = self.partition(name);
        let recovered = partition.recovered.notified();
        if !partition.health.lock().open {
            return Ok(());
        }
        self.state.lock().ensure_open()?;
        partition.probe_wanted.notify_one();
        tokio::select! {
            biased;
            () = recovered => Ok(()),
            () = self.runtime.sleep(PROBE_WAIT) => Err(Error::unavailable(match partition.doubt() {
                Some(cause) => format!("its circuit breaker is open after: {}", cause.message()),
                None => "its circuit breaker is open".into(),
            })),
        }
    }
}

/// `name` is one of the partition's.
async fn probe(store: Weak<Store>, partition: Arc<Partition>, name: Arc<str>) {
    let pauses = ExponentialBuilder::new().with_min_delay(PROBE_WAIT).with_max_delay(PROBE_WAIT * 10);
    for pause in pauses.without_max_times().with_jitter().build() {
        let Some(store) = store.upgrade().filter(|store| store.state.lock().ensure_open().is_ok()) else {
            return;
        };
        let request = async {
            match store.whole() {
                Some(_) if !store.is_foreign => store.backend.read_record().await.map(drop),
                _ => store.backend.inspect(&Scan::Name(name.to_string())).await.map(drop),
            }
        };
        store.observe(&partition, &store.backstopped(request).await);
        let is_open = {
            let mut health = partition.health.lock();
            health.probing = health.open;
            health.open
        };
        if !is_open {
            return;
        }
        let (least, most) = (store.runtime.sleep(PROBE_WAIT / 4), store.runtime.sleep(pause));
        drop(store);
        least.await;
        tokio::select! {
            biased;
            () = most => {}
            () = partition.probe_wanted.notified() => {}
        }
    }
}
