//! Ownership of a claim. However its owner ends, the claim is taken out of the store.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::Store;
use super::gate::{Exit, Pass};
use super::registry::{Phase, closed};
use crate::backend::{Claim, Placement, Record};
use crate::{Error, Result};

type Placing = BoxFuture<'static, Result<Placement>>;

/// A registered claim, which is released when this is dropped.
pub(crate) struct Stake {
    pub(crate) store: Arc<Store>,
    pub(crate) claim: Arc<Claim>,
    /// `None` once nothing is left to release.
    pass: Option<Pass>,
    /// An acquire that has not ended. The mutex only makes this `Sync`.
    placing: Mutex<Option<Placing>>,
}

impl Stake {
    pub(super) fn new(store: Arc<Store>, claim: Arc<Claim>, pass: Pass) -> Self {
        Self { store, claim, pass: Some(pass), placing: Mutex::new(None) }
    }

    /// Sends the claim. If this is cancelled the request goes on, so that the release cannot overtake it.
    pub(super) async fn place(&mut self, record: &Arc<Record>) -> Result<Placement> {
        let (store, claim, record) = (self.store.clone(), self.claim.clone(), record.clone());
        let placing = self.store.cycle(async move {
            let placement = store.backend.acquire(&claim, &record).await;
            store.watch_over(&claim);
            placement
        });
        let placement = self.placing.get_mut().insert(placing).await;
        *self.placing.get_mut() = None;
        placement
    }

    /// Ends a claim that never entered the store.
    pub(super) fn forget(mut self) {
        self.pass = None;
        self.store.registry.lock().remove(self.claim.id());
        self.store.emptier.notify_waiters();
    }

    /// Notes that work is about to run under the claim, unless the client is closing.
    pub(crate) fn hold(&self) -> Result<()> {
        self.store.registry.lock().hold(self.claim.id())
    }

    /// Releases the claim, and returns `false` if the store no longer had it. The release goes on in the
    /// background if this fails or is cancelled.
    pub(crate) async fn release(mut self) -> Result<bool> {
        let store = &self.store;
        let Some(mut departure) = Departure::begin(store, &self.claim, self.pass.take().map(Exit::begin))
        else {
            return Ok(true);
        };
        let mut limit = store.policy.request_timeout;
        if store.schedule.on_caller {
            match departure.attempt().await {
                Err(error) if error.is_unavailable() => {}
                answer => return answer.map_err(|error| error.in_store(&store.name)),
            }
        } else {
            limit = limit.saturating_mul(2);
        }
        departure.on_engine = true;
        let task = store.runtime.spawn(departure.persist());
        let answer = store.runtime.timeout(limit, async { task.await.map_err(Error::unavailable)? }).await;
        answer.map_err(|error| error.in_store(&store.name))
    }
}

impl Drop for Stake {
    fn drop(&mut self) {
        let Some(pass) = self.pass.take() else { return };
        self.claim.give_up();
        if let Some(mut departure) = Departure::begin(&self.store, &self.claim, Some(Exit::begin(pass))) {
            departure.placing = self.placing.get_mut().take();
        }
    }
}

impl Store {
    /// Releases a lost claim whose guard still exists.
    pub(crate) fn free(self: &Arc<Self>, claim: &Arc<Claim>) {
        drop(Departure::begin(self, claim, None));
    }
}

/// A release under way. Dropped unfinished, it goes on in the background.
struct Departure {
    store: Arc<Store>,
    claim: Arc<Claim>,
    exit: Option<Exit>,
    placing: Option<Placing>,
    /// The store had confirmed the claim.
    owed: bool,
    attempts: u32,
    finished: bool,
    on_engine: bool,
}

impl Departure {
    fn begin(store: &Arc<Store>, claim: &Arc<Claim>, exit: Option<Exit>) -> Option<Self> {
        let owed = claim.lease().is_some();
        let mut registry = store.registry.lock();
        if !registry.remove(claim.id()) {
            return None;
        }
        registry.departing += 1;
        registry.owed += usize::from(owed);
        drop(registry);
        store.emptier.notify_waiters();
        let (store, claim) = (store.clone(), claim.clone());
        Some(Self { store, claim, exit, placing: None, owed, attempts: 0, finished: false, on_engine: false })
    }

    async fn attempt(&mut self) -> Result<bool> {
        let (store, claim) = (&self.store, &self.claim);
        self.attempts += 1;
        let answer = if store.registry.lock().phase == Phase::Closed {
            Err(closed())
        } else if self.on_engine {
            store.observe_upkeep(store.runtime.timeout(store.backstop(), store.backend.release(claim)).await)
        } else {
            store.observe_upkeep(store.backend.release(claim).await)
        };
        self.exit = None;
        self.finished = !answer.as_ref().is_err_and(Error::is_unavailable);
        // An earlier attempt may have removed the claim without a reply.
        answer.map(|existed| existed || self.attempts > 1)
    }

    /// Tries until the claim's lease has ended. From then on the store drops the claim by itself.
    async fn persist(mut self) -> Result<bool> {
        if let Some(placing) = self.placing.take() {
            let _ = self.store.runtime.timeout(self.store.backstop(), placing).await;
        }
        let longest = self.store.short_pause();
        let pauses = ExponentialBuilder::new().with_min_delay(longest / 8).with_max_delay(longest);
        let mut pauses = pauses.without_max_times().with_jitter().build();
        loop {
            let answer = self.attempt().await;
            let worth_more = match self.claim.lease() {
                Some(lease) => self.store.runtime.now() < lease.end(),
                None => self.attempts < 2,
            };
            if self.finished || !worth_more {
                return answer;
            }
            self.store.runtime.sleep(pauses.next().unwrap_or(Duration::ZERO)).await;
        }
    }
}

impl Drop for Departure {
    fn drop(&mut self) {
        if self.finished || self.on_engine {
            let mut registry = self.store.registry.lock();
            registry.departing -= 1;
            registry.owed -= usize::from(self.owed);
            drop(registry);
            self.store.emptier.notify_waiters();
        } else {
            let rest = Self {
                store: self.store.clone(),
                claim: self.claim.clone(),
                exit: self.exit.take(),
                placing: self.placing.take(),
                on_engine: true,
                ..*self
            };
            self.store.runtime.spawn(rest.persist());
        }
    }
}
