//! How the backend is called: where a call runs, how long it may take, and when it is repeated.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

use super::Store;
use crate::backend::{LockBackend, Moment};
use crate::{Error, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A call on the client's runtime. Dropping it cancels the call.
pub(super) struct Spawned<T>(JoinHandle<Result<T>>);

impl<T> Future for Spawned<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let ended =
            |cause| Err(Error::unavailable(format_args!("the backend's call did not finish: {cause}")));
        self.0.poll_unpin(context).map(|joined| joined.unwrap_or_else(ended))
    }
}

impl<T> Drop for Spawned<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Store {
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Spawned<T> {
        Spawned(self.runtime.spawn(call))
    }

    /// Bounds a call whose backend fails to. It leaves room to connect, log in and send.
    pub(super) fn backstop(&self) -> Duration {
        self.policy.request_timeout.saturating_mul(3)
    }

    /// Makes one call on the client's runtime, in bounded time.
    pub(super) fn remote<T: Send + 'static>(
        self: &Arc<Self>,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Spawned<T> {
        let store = self.clone();
        self.spawn(async move { store.observe(store.runtime.timeout(store.backstop(), call).await) })
    }

    /// Makes one call of a lock's cycle, where the backend wants it made.
    pub(super) fn cycle<T: Send + 'static>(
        self: &Arc<Self>,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        if self.schedule.on_caller {
            let store = self.clone();
            async move { store.observe(call.await) }.boxed()
        } else {
            self.remote(call).boxed()
        }
    }

    /// Makes one call outside a lock's cycle.
    pub(crate) async fn ask_once<T, F>(
        self: &Arc<Self>,
        call: impl Fn(Arc<dyn LockBackend>) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.registry.lock().ensure_open()?;
        self.remote(call(self.backend.clone())).await.map_err(|error| error.in_store(&self.name))
    }

    /// Makes a call outside a lock's cycle, with the configured retries.
    pub(crate) async fn ask<T, F>(self: &Arc<Self>, call: impl Fn(Arc<dyn LockBackend>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut retries = Retries::new(self, false);
        loop {
            match self.ask_once(&call).await {
                Err(error) => retries.pause_after(error).await?,
                answer => return answer,
            }
        }
    }
}

/// The repeats left to one call.
pub(super) struct Retries<'a> {
    store: &'a Store,
    backoff: Option<ExponentialBackoff>,
    /// A call that has joined a queue rides out an outage of a quarter of the TTL, however few its retries.
    patient: bool,
    first_failure: Option<Moment>,
    /// When the latest attempt began.
    pub(super) attempt_began: Moment,
}

impl<'a> Retries<'a> {
    pub(super) fn new(store: &'a Store, patient: bool) -> Self {
        Self { store, backoff: None, patient, first_failure: None, attempt_began: store.runtime.now() }
    }

    /// Waits for the next attempt, or returns the error if there is to be none.
    pub(super) async fn pause_after(&mut self, error: Error) -> Result<()> {
        if !error.is_unavailable() {
            return Err(error);
        }
        let Store { policy, runtime, .. } = self.store;
        let backoff = self.backoff.get_or_insert_with(|| {
            let builder = ExponentialBuilder::new()
                .with_min_delay(policy.retry_interval)
                .with_max_delay(policy.retry_interval.max(LONGEST_PAUSE))
                .with_max_times(policy.retry_attempts as usize);
            builder.with_jitter().build()
        });
        let outage_ends = *self.first_failure.get_or_insert(runtime.now()) + policy.ttl / 4;
        let pause = match backoff.next() {
            Some(pause) => pause,
            None if self.patient && self.attempt_began < outage_ends => self.store.short_pause(),
            None => return Err(error),
        };
        runtime.sleep(pause).await;
        self.attempt_began = runtime.now();
        Ok(())
    }
}

impl Store {
    /// The pause between attempts that a lease's deadline makes urgent.
    pub(super) fn short_pause(&self) -> Duration {
        (self.policy.ttl / 20).min(Duration::from_millis(250))
    }
}
