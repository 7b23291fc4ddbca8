//! The [`LockBackend`] itself.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{
    Claim, ClaimId, Diagnosis, LockBackend, Marks, Page, Placement, Record, Remains, Review, Runtime, Scan,
    Schedule, Settings, StoreTime, async_trait,
};
use leasehold_core::{Consistency, Guarantees, Result};

use crate::batch::Transactions;
use crate::ensemble::Ensemble;
use crate::layout::Layout;
use crate::marks::MarkNodes;
use crate::{acquire, clock, diagnose, inspect, record, release, renew, session_task, wait};

/// Locks in one namespace of a ZooKeeper ensemble.
pub struct ZooKeeperBackend {
    ensemble: Arc<Ensemble>,
    batcher: Batcher<Transactions>,
    marks: MarkNodes,
}

impl ZooKeeperBackend {
    /// Checks the settings. It connects on first use.
    pub fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        let ensemble = Arc::new(Ensemble::new(Layout::new(&settings)?, settings, runtime)?);
        Ok(Self {
            batcher: Transactions::batcher(ensemble.clone()),
            marks: MarkNodes::new(ensemble.clone()),
            ensemble,
        })
    }
}

#[async_trait]
impl LockBackend for ZooKeeperBackend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::Cp)
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        acquire::acquire(&self.batcher, claim, record.version).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        wait::wait(&self.ensemble, claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        renew::renew(&self.ensemble, claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        release::release(&self.batcher, claim).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        inspect::inspect(&self.ensemble, scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        release::evict(&self.ensemble, name, id).await
    }

    async fn amend(&self, claim: &Arc<Claim>, details: &str) -> Result<()> {
        acquire::amend(&self.ensemble, claim, details).await
    }

    fn marks(&self) -> Option<&dyn Marks> {
        Some(&self.marks)
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        record::read(&self.ensemble).await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        record::write(&self.ensemble, expected, text).await
    }

    async fn erase(&self) -> Result<()> {
        record::erase(&self.ensemble).await
    }

    async fn time(&self) -> Result<Option<StoreTime>> {
        let link = session_task::any_link(&self.ensemble).await?;
        clock::store_time(&self.ensemble, &link).await
    }

    async fn review(&self, noted: Option<&str>) -> Result<Review> {
        let link = session_task::any_link(&self.ensemble).await?;
        let latest = clock::latest_write(&self.ensemble, &link).await?;
        Ok(self.ensemble.history.review(noted, &latest))
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        diagnose::diagnose(&self.ensemble).await
    }

    async fn close(&self, remains: Remains) {
        self.ensemble.sessions.stop(remains).await;
    }

    fn schedule(&self) -> Schedule {
        renew::schedule()
    }
}

impl Drop for ZooKeeperBackend {
    fn drop(&mut self) {
        drop(self.ensemble.sessions.stop(Remains::LeaveToExpire));
    }
}

impl fmt::Debug for ZooKeeperBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZooKeeperBackend").field("root", &self.ensemble.layout.root).finish_non_exhaustive()
    }
}
