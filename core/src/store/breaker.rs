//! The circuit breaker's driver: it probes a partition that may be down, and fails new calls fast while it is.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::dispatcher::Dispatcher;
use super::partition::Partition;
use crate::backend::Scan;
use crate::health::{Breaker, Event, Health, outage};
use crate::{Error, Result};

/// How long a call that meets an open breaker waits for a probe. A store that is back is so used at once.
const PROBE_WAIT: Duration = Duration::from_millis(100);

impl Dispatcher {
    /// Counts a user's call that has ended as unavailable.
    pub(super) fn call_failed(self: &Arc<Self>, name: &Arc<str>) {
        let partition = self.partition(name);
        let (before, after) = self.observe(partition, Event::CallFailed);
        if before == Breaker::Closed && after != Breaker::Closed {
            self.runtime.spawn(probe_until_closed(Arc::downgrade(self), partition.clone(), name.clone()));
        }
    }

    /// Fails if the name's breaker is open, unless a probe closes it soon.
    pub(super) async fn pass_breaker(&self, name: &str) -> Result<()> {
        let partition = self.partition(name);
        if partition.health(Health::breaker) == Breaker::Closed {
            return Ok(());
        }
        Box::pin(self.wait_for_probe(partition)).await
    }

    async fn wait_for_probe(&self, partition: &Partition) -> Result<()> {
        loop {
            let changed = partition.breaker_changed.notified();
            let breaker = partition.health(Health::breaker);
            if breaker == Breaker::Closed {
                return Ok(());
            }
            partition.probe_wanted.notify_one();
            tokio::select! {
                biased;
                () = self.closing.cancelled() => return Err(Error::closed()),
                () = changed => {}
                () = self.runtime.sleep(PROBE_WAIT), if breaker == Breaker::Open => {
                    return Err(partition.health(breaker_is_open));
                }
            }
        }
    }

    /// Fails if a partition's breaker is open, or its last request has failed lately. It makes no request.
    pub(super) fn ensure_healthy(&self) -> Result<()> {
        // Nothing renews the verdict of an idle client, so a failure must not count for ever.
        let lately = self.policy.request_timeout.saturating_mul(2);
        let failure = |health: &Health| match health.breaker() {
            Breaker::Open => Some(breaker_is_open(health)),
            _ => health.failure_within(lately, self.runtime.now()).cloned(),
        };
        self.partitions.iter().find_map(|partition| partition.health(failure)).map_or(Ok(()), Err)
    }

    /// `name` is one of the partition's.
    async fn probe(&self, partition: &Partition, name: &str) {
        let request = async {
            let backend = self.backend()?;
            match self.only_partition() {
                Some(_) if !self.is_foreign => backend.read_record().await.map(drop),
                _ => backend.inspect(&Scan::Name(name.into())).await.map(drop),
            }
        };
        let mut request = pin!(self.bounded(request));
        // Calls wait for the verdict on a suspect store, so silence must not hold them for a whole timeout.
        let result = tokio::select! {
            biased;
            result = &mut request => result,
            () = self.runtime.sleep(self.policy.request_timeout / 4) => {
                self.observe(partition, Event::ProbeFailed);
                request.await
            }
        };
        self.observe(partition, Event::Request(outage(&result)));
        self.observe(partition, Event::ProbeFailed);
    }
}

fn breaker_is_open(health: &Health) -> Error {
    Error::unavailable(match health.failure() {
        Some(cause) => format!("its circuit breaker is open after: {}", cause.message()),
        None => "its circuit breaker is open".into(),
    })
}

async fn probe_until_closed(dispatcher: Weak<Dispatcher>, partition: Arc<Partition>, name: Arc<str>) {
    let answered_at = partition.health(Health::answered_at);
    // After any answer the breaker has closed. If it has opened again, that has started another probe.
    let is_needed =
        || partition.health(|it| it.breaker() != Breaker::Closed && it.answered_at() == answered_at);
    let pauses = ExponentialBuilder::new().with_min_delay(PROBE_WAIT).with_max_delay(PROBE_WAIT * 10);
    for pause in pauses.without_max_times().with_jitter().build() {
        let Some(dispatcher) = dispatcher.upgrade().filter(|it| it.ensure_open().is_ok() && is_needed())
        else {
            return;
        };
        dispatcher.probe(&partition, &name).await;
        let shortest = dispatcher.runtime.sleep(PROBE_WAIT / 4);
        let longest = dispatcher.runtime.sleep(pause);
        drop(dispatcher);
        shortest.await;
        tokio::select! {
            biased;
            () = longest => {}
            () = partition.probe_wanted.notified() => {}
        }
    }
}
