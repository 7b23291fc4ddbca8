//! How the backend is called: where a call runs, how long it may take, and when it is repeated.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::{Phase, Store, closed};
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

    /// Bounds an acquire or a release, unless the backend has undertaken to.
    pub(super) async fn bounded<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        if self.schedule.on_caller { contained(call).await } else { self.backstopped(call).await }
    }

    /// Makes one call on the client's runtime. Dropping the future cancels it.
    pub(super) fn remote<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        call: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let store = self.clone();
        let task = self.runtime.spawn(async move {
            let result = store.backstopped(call).await;
            store.whole().inspect(|partition| store.observe(partition, &result));
            result
        });
        AbortOnDropHandle::new(task).map(|ended| ended.map_err(Error::unavailable)?)
    }

    /// Makes a call outside a lock's cycle, with the configured retries.
    pub(crate) async fn ask<T, F>(self: &Arc<Self>, call: impl Fn(Arc<dyn LockBackend>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.ask_until(Phase::Closing, call).await
    }

    /// The same, which is refused only from `end` on.
    pub(super) async fn ask_until<T, F>(
        self: &Arc<Self>,
        end: Phase,
        call: impl Fn(Arc<dyn LockBackend>) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut retries = Retries::new(self);
        let attempts = async {
            loop {
                if self.state.lock().phase >= end {
                    return Err(closed());
                }
                match self.remote(call(self.backend.clone())).await {
                    Err(error) => retries.pause_after(error, false).await?,
                    answer => return answer,
                }
            }
        };
        attempts.await.map_err(|error| error.in_store(&self.name))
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

    /// Waits for the next attempt, or returns the error if there is to be none. A call that has been `queued` rides
    /// out an outage of a quarter of the TTL, however few its retries.
    pub(super) async fn pause_after(&mut self, error: Error, queued: bool) -> Result<()> {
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
            None if queued && self.attempt_began < *first_failure + policy.ttl / 4 => policy.short_pause(),
            None => return Err(error),
        };
        runtime.sleep(pause).await;
        self.attempt_began = runtime.now();
        Ok(())
    }
}
