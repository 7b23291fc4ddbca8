//! How the backend is called: where a call runs, how long it may take, and when it is repeated.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::{Phase, Store, Topic, closed};
use crate::backend::LockBackend;
use crate::runtime::Moment;
use crate::{Error, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A backend that panics must not take a renewal, or another call's answer, with it.
pub(super) async fn contained<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(call)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(Error::unavailable("its backend panicked")))
}

impl Store {
    /// Bounds a call whose backend fails to. It leaves room to connect, log in and send.
    pub(super) async fn backstopped<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.timeout(self.policy.request_timeout.saturating_mul(3), contained(call)).await
    }

    /// Makes one call on the client's runtime, and sees it through: cut short, it could cost a backend its connection.
    pub(super) fn remote<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        call: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let store = self.clone();
        let task = self.runtime.spawn(async move {
            store.ensure_before(Phase::Closed)?;
            let result = store.backstopped(call).await;
            store.whole().inspect(|partition| store.observe(partition, &result));
            result
        });
        task.map(|ended| ended.map_err(Error::unavailable)?)
    }

    /// Makes a call other than an acquire, a renewal or a release: in its turn, and with the configured retries.
    /// Cancelled before its turn, it is not sent.
    pub(crate) async fn ask<T, F>(
        self: &Arc<Self>,
        topic: Topic<'_>,
        call: impl Fn(Arc<dyn LockBackend>) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let attempt = || {
            let (store, turn, call) = (self.clone(), self.turn(topic), call(self.backend.clone()));
            let task = self.runtime.spawn(async move {
                let turn = turn.await?;
                store.remote(call.inspect(|_| drop(turn))).await
            });
            AbortOnDropHandle::new(task).map(|ended| ended.map_err(Error::unavailable)?)
        };
        // A guard may end within the grace period of `close`.
        let end = if matches!(topic, Topic::Held(_)) { Phase::Closed } else { Phase::Closing };
        self.retry(end, attempt).await
    }

    /// Makes attempts as configured, but none from `end` on. Only a holder goes on while the client is closing, and it
    /// rides out an outage as its renewals do.
    pub(super) async fn retry<T, F>(&self, end: Phase, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut retries = Retries::new(self);
        let attempts = async {
            loop {
                self.ensure_before(end)?;
                match attempt().await {
                    Err(error) => retries.pause_after(error, end == Phase::Closed).await?,
                    answer => return answer,
                }
            }
        };
        attempts.await.map_err(|error| error.in_store(&self.name))
    }

    pub(super) fn ensure_before(&self, end: Phase) -> Result<()> {
        if self.state.lock().phase < end { Ok(()) } else { Err(closed()) }
    }
}

/// The repeats left to one call.
pub(super) struct Retries<'a> {
    store: &'a Store,
    /// With when the first attempt failed.
    backoff: Option<(ExponentialBackoff, Moment)>,
    /// When the latest attempt began.
    pub(super) attempt_began: Moment,
}

impl<'a> Retries<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        Self { store, backoff: None, attempt_began: store.runtime.now() }
    }

    /// Waits for the next attempt, or returns the error if there is to be none. A call that has a claim in the store
    /// rides out an outage of a quarter of the TTL, however few its retries.
    pub(super) async fn pause_after(&mut self, error: Error, has_claim: bool) -> Result<()> {
        if !error.is_unavailable() {
            return Err(error);
        }
        let Store { policy, runtime, .. } = self.store;
        let (backoff, first_failure) = self.backoff.get_or_insert_with(|| {
            let builder = ExponentialBuilder::new()
                .with_min_delay(policy.retry_interval)
                .with_max_delay(policy.retry_interval.max(LONGEST_PAUSE))
                .with_max_times(policy.retry_attempts as usize);
            (builder.with_jitter().build(), runtime.now())
        });
        let pause = match backoff.next() {
            Some(pause) => pause,
            None if has_claim && self.attempt_began < *first_failure + policy.ttl / 4 => policy.short_pause(),
            None => return Err(error),
        };
        runtime.sleep(pause).await;
        self.attempt_began = runtime.now();
        Ok(())
    }
}
