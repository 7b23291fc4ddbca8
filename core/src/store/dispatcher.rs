//! How a store's backend is called: with a permit, for a bounded time, and again after an outage.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::partition::Partition;
use super::policy::StorePolicy;
use super::retries::Retries;
use crate::backend::{LockBackend, Scan};
use crate::health::{self, Breaker, outage};
use crate::runtime::Runtime;
use crate::scheduler::Priority;
use crate::{Error, Result, telemetry};

/// What a request other than an acquire, a renewal or a release is about.
#[derive(Clone, Copy)]
pub(crate) enum Topic<'a> {
    Store,
    Name(&'a str),
    /// A lock that this client holds. The request goes first, rides out an outage, and is sent while the client closes.
    Held(&'a str),
}

impl<'a> From<&'a Scan> for Topic<'a> {
    fn from(scan: &'a Scan) -> Self {
        if let Scan::Name(name) = scan { Self::Name(name) } else { Self::Store }
    }
}

pub(crate) struct Dispatcher {
    pub(super) name: Arc<str>,
    pub(super) policy: StorePolicy,
    pub(super) runtime: Runtime,
    /// Its locks are another library's, and it has no record.
    pub(super) is_foreign: bool,
    pub(super) partitions: Vec<Arc<Partition>>,
    /// Cancelled when the client begins to close. Only holders make requests from then on.
    pub(super) closing: CancellationToken,
    /// Set when the backend is called no more.
    is_closed: AtomicBool,
    /// The watchdog's task owns the backend, so that it goes with the client's thread, and its connections too.
    backend: Weak<dyn LockBackend>,
}

/// A backend that panics must not take a renewal, or another call's answer, with it.
pub(super) fn catch_panic<T>(call: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    let caught = AssertUnwindSafe(call).catch_unwind();
    caught.map(|ended| ended.unwrap_or_else(|_| Err(Error::unavailable("its backend panicked"))))
}

impl Dispatcher {
    pub(super) fn new(
        name: Arc<str>,
        backend: &Arc<dyn LockBackend>,
        is_foreign: bool,
        policy: StorePolicy,
        runtime: Runtime,
    ) -> Self {
        Self {
            name,
            partitions: Partition::all(backend.schedule().partitions, policy.breaker_threshold, &runtime),
            policy,
            runtime,
            is_foreign,
            closing: CancellationToken::new(),
            is_closed: AtomicBool::new(false),
            backend: Arc::downgrade(backend),
        }
    }

    /// Fails once the client is closed.
    pub(crate) fn backend(&self) -> Result<Arc<dyn LockBackend>> {
        self.backend.upgrade().filter(|_| !self.is_closed()).ok_or_else(Error::closed)
    }

    /// Fails once the client has begun to close.
    pub(super) fn ensure_open(&self) -> Result<()> {
        if self.closing.is_cancelled() { Err(Error::closed()) } else { Ok(()) }
    }

    /// Runs background work until the client begins to close.
    pub(crate) fn until_closing<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        self.closing.clone().run_until_cancelled_owned(work)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// Stops calling the backend.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    pub(super) fn partition(&self, name: &str) -> &Arc<Partition> {
        if let Some(only) = self.only_partition() {
            return only;
        }
        let index = self.backend().map_or(0, |backend| backend.partition(name));
        &self.partitions[index % self.partitions.len()]
    }

    /// The partition that a request with no name speaks for, if there is but one.
    pub(super) fn only_partition(&self) -> Option<&Arc<Partition>> {
        self.partitions.first().filter(|_| self.partitions.len() == 1)
    }

    /// Gives a partition's health an event. Returns the breaker's state before and after.
    pub(super) fn observe(&self, partition: &Partition, event: health::Event) -> (Breaker, Breaker) {
        let (before, after) = partition.handle_event(event);
        if (before == Breaker::Open) != (after == Breaker::Open) {
            let name = self.name.clone();
            let is_open =
                self.partitions.iter().any(|it| it.health(|health| health.breaker() == Breaker::Open));
            self.runtime.report(move || telemetry::breaker_switched(&name, is_open));
        }
        (before, after)
    }

    /// Ends a call whose backend misses its own timeout. That takes three times `request_timeout`, which leaves room to
    /// connect, log in and send. Poll it on the client's thread.
    pub(super) async fn bounded<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.policy.request_timeout.saturating_mul(3);
        timeout(limit, catch_panic(call)).await.unwrap_or_else(|_| Err(Error::no_answer_within(limit)))
    }

    /// Makes one call that has no name, at once. Poll it on the client's thread, and to its end: cut short, it could
    /// cost a backend its connection.
    pub(super) async fn send<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.bounded(call).await;
        if let Some(partition) = self.only_partition() {
            self.observe(partition, health::Event::Request(outage(&result)));
        }
        result
    }

    /// Makes a call other than an acquire, a renewal or a release: with a permit, and with the configured retries.
    /// Cancelled before it has its permit, it is not sent.
    pub(crate) async fn request<T, F>(
        self: &Arc<Self>,
        topic: Topic<'_>,
        call: impl Fn(Arc<dyn LockBackend>) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let in_turn = Priority::Call { began: self.runtime.now(), requests_left: 1 };
        let (partition, priority) = match topic {
            Topic::Store => (&self.partitions[0], in_turn),
            Topic::Name(name) => (self.partition(name), in_turn),
            Topic::Held(name) => (self.partition(name), Priority::Holder),
        };
        let attempt = || {
            let call = self.backend().map(&call);
            let attempt = self.clone().send_with_permit(partition.clone(), priority, call);
            self.runtime.call(attempt)
        };
        self.retry(priority == Priority::Holder, attempt).await
    }

    async fn send_with_permit<T: Send + 'static>(
        self: Arc<Self>,
        partition: Arc<Partition>,
        priority: Priority,
        call: Result<impl Future<Output = Result<T>> + Send + 'static>,
    ) -> Result<T> {
        let call = call?;
        let Ok(permit) = self.bounded(partition.permits.permit(priority, None).map(Ok)).await else {
            return Err(partition.failure().unwrap_or_else(Error::overloaded));
        };
        let runtime = self.runtime.clone();
        let sending = async move {
            let _permit = permit;
            self.backend()?;
            self.send(call).await
        };
        runtime.detach(sending).await
    }

    /// Makes attempts as configured. A holder rides out an outage, and goes on while the client is closing.
    pub(super) async fn retry<T, F>(&self, is_holder: bool, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut retries = Retries::new(&self.policy, &self.runtime);
        let attempts = async {
            self.runtime.ensure_not_inherited()?;
            loop {
                if !is_holder {
                    self.ensure_open()?;
                }
                match attempt().await {
                    Err(error) => retries.pause_after(error, is_holder).await?,
                    answer => return answer,
                }
            }
        };
        attempts.await.map_err(|error| error.in_store(&self.name))
    }
}
