//! The [`LockBackend`] of PostgreSQL.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{
    Claim, ClaimId, Diagnosis, LockBackend, Marks, Moment, Page, Placement, Record, Remains, Review, Runtime,
    Scan, Settings, StoreTime, async_trait,
};
use leasehold_core::{Consistency, Guarantees, Result};
use tokio_util::task::AbortOnDropHandle;

use crate::batch::{self, Step, Steps};
use crate::marks::MarkTable;
use crate::options::Failover;
use crate::review::Reviewer;
use crate::store::Store;
use crate::sweep::Sweeper;
use crate::{acquire, diagnose, inspect, record, release, renew, time, wait};

/// How long a client that closes waits for its sweep.
const LAST_SWEEP: Duration = Duration::from_millis(100);

/// One client's use of one namespace in a PostgreSQL database.
pub struct PostgresBackend {
    store: Arc<Store>,
    steps: Batcher<Steps>,
    marks: MarkTable,
    reviewer: Reviewer,
    sweeper: Sweeper,
    /// Whether it has taken a lock. A client that only lists writes nothing.
    writes: AtomicBool,
    made: Moment,
    listening: AbortOnDropHandle<()>,
}

impl PostgresBackend {
    /// Checks the settings, and does not connect yet.
    pub fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        let window = batch::window(settings.request_timeout);
        let store = Arc::new(Store::new(settings, runtime.clone())?);
        let shared = store.clone();
        let listening = runtime.spawn(async move { shared.listener.run().await });
        let steps = Batcher::new(Steps(store.clone()), window, runtime.clone());
        Ok(Self {
            made: runtime.now(),
            marks: MarkTable::new(steps.clone()),
            steps,
            reviewer: Reviewer::default(),
            sweeper: Sweeper::default(),
            writes: AtomicBool::new(false),
            listening: AbortOnDropHandle::new(listening),
            store,
        })
    }
}

#[async_trait]
impl LockBackend for PostgresBackend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(match self.store.failover {
            Some(Failover::None | Failover::Synchronous) => Consistency::Cp,
            Some(Failover::Asynchronous) | None => Consistency::BestEffort,
        })
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        self.writes.store(true, Ordering::Relaxed);
        acquire::acquire(&self.steps, claim, record).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        wait::wait(&self.steps, claim, self.made).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        renew::renew(&self.store, claims, timeout).await?;
        if let Some(sweep) = self.sweeper.due(&self.store) {
            self.store.runtime.spawn(sweep);
        }
        Ok(())
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.store.inbox.claims.close(claim.id());
        Ok(!self.steps.has_sent(claim) || release::remove(&self.steps, claim.name(), claim.id()).await?)
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        inspect::inspect(&self.store, scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        release::remove(&self.steps, name, id).await
    }

    async fn amend(&self, claim: &Arc<Claim>, details: &str) -> Result<()> {
        self.steps
            .urgent(Step::Amend { claim: claim.clone(), details: details.into() }.into())
            .await
            .map(drop)
    }

    fn marks(&self) -> Option<&dyn Marks> {
        Some(&self.marks)
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        record::read(&self.store).await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        record::write(&self.store, expected, text).await
    }

    async fn erase(&self) -> Result<()> {
        record::erase(&self.store).await
    }

    async fn time(&self) -> Result<Option<StoreTime>> {
        time::time(&self.store).await.map(Some)
    }

    async fn review(&self, noted: Option<&str>) -> Result<Review> {
        self.reviewer.review(&self.store, noted).await
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        diagnose::diagnose(&self.store).await
    }

    /// Each claim has a lease of its own, so whatever remains expires by itself.
    async fn close(&self, _remains: Remains) {
        self.listening.abort();
        // Where every client is as brief as most commands are, none lives to see a renewal.
        if let Some(sweep) = self.sweeper.due(&self.store).filter(|_| self.writes.load(Ordering::Relaxed)) {
            let _ = self.store.runtime.timeout(LAST_SWEEP, sweep).await;
        }
        self.store.pool.close();
        self.store.dialer.close().await;
    }
}

impl fmt::Debug for PostgresBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresBackend").field("namespace", &self.store.namespace).finish_non_exhaustive()
    }
}
