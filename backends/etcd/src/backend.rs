//! The backend's public face.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{
    Claim, ClaimId, Diagnosis, LockBackend, Page, Placement, Record, Remains, Runtime, Scan, Schedule,
    Settings, async_trait,
};
use leasehold_core::{Consistency, Guarantees, Result};

use crate::batch::Batcher;
use crate::store::Store;
use crate::wait::Waiters;
use crate::{diagnose, inspect, record, renew};

/// Locks in one namespace of an etcd cluster.
pub struct EtcdBackend {
    store: Arc<Store>,
    batcher: Batcher,
    waiters: Waiters,
}

impl EtcdBackend {
    /// Checks the settings. It connects on first use.
    pub fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        let store = Arc::new(Store::new(&settings, runtime)?);
        Ok(Self { batcher: Batcher::start(store.clone()), waiters: Waiters::new(store.clone()), store })
    }
}

impl fmt::Debug for EtcdBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdBackend").field("layout", &self.store.layout).finish_non_exhaustive()
    }
}

#[async_trait]
impl LockBackend for EtcdBackend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::Cp)
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        self.batcher.acquire(claim, record).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.waiters.wait(claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        renew::renew(&self.store, claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.batcher.release(claim).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        inspect::scan(&self.store, scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        inspect::evict(&self.store, name, id).await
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

    async fn diagnose(&self) -> Result<Diagnosis> {
        diagnose::diagnose(&self.store).await
    }

    async fn close(&self, remains: Remains) {
        self.batcher.stop();
        self.waiters.stop();
        if remains == Remains::Free {
            self.store.leases.revoke_all(&self.store).await;
        }
        self.store.cluster.disconnect();
    }

    fn schedule(&self) -> Schedule {
        // `acquire`, `wait` and `release` only hand their work to a background task, and await its answer.
        let mut schedule = Schedule::default();
        schedule.on_caller = true;
        schedule
    }
}
