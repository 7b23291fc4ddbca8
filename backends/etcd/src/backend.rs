//! The backend's public face.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{
    Claim, ClaimId, Diagnosis, LockBackend, Marks, Page, Placement, Record, Remains, Review, Runtime, Scan,
    Settings, StoreTime, async_trait,
};
use leasehold_core::{Consistency, Guarantees, Result};

use crate::batch::Writer;
use crate::inspect::QueueReads;
use crate::marks::EtcdMarks;
use crate::namespace::Namespace;
use crate::wait::Waiters;
use crate::{acquire, diagnose, inspect, record, renew, review};

/// Locks in one namespace of an etcd cluster.
pub struct EtcdBackend {
    pub(crate) namespace: Arc<Namespace>,
    writer: Writer,
    waiters: Waiters,
    marks: EtcdMarks,
    queue_reads: Batcher<QueueReads>,
}

impl EtcdBackend {
    /// Checks the settings. It connects on first use.
    pub fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        Ok(Self::of(Namespace::new(settings, runtime, None)?))
    }

    pub(crate) fn of(namespace: Namespace) -> Self {
        let namespace = Arc::new(namespace);
        Self {
            queue_reads: QueueReads::batcher(&namespace.cluster),
            marks: EtcdMarks::new(namespace.clone()),
            writer: Writer::new(namespace.clone()),
            waiters: Waiters::new(namespace.clone()),
            namespace,
        }
    }
}

impl Drop for EtcdBackend {
    fn drop(&mut self) {
        self.namespace.cluster.disconnect();
    }
}

impl fmt::Debug for EtcdBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdBackend").field("layout", &self.namespace.layout).finish_non_exhaustive()
    }
}

#[async_trait]
impl LockBackend for EtcdBackend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::Cp)
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        self.writer.acquire(claim, record).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.waiters.wait(claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        renew::renew(&self.namespace, claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.writer.release(claim).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        inspect::scan(&self.namespace, &self.queue_reads, scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        inspect::evict(&self.namespace, name, id).await
    }

    async fn amend(&self, claim: &Arc<Claim>, details: &str) -> Result<()> {
        acquire::amend(&self.namespace, claim, details).await
    }

    fn marks(&self) -> Option<&dyn Marks> {
        Some(&self.marks)
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        record::read(&self.namespace).await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        record::write(&self.namespace, expected, text).await
    }

    async fn erase(&self) -> Result<()> {
        record::erase(&self.namespace).await
    }

    async fn time(&self) -> Result<Option<StoreTime>> {
        self.namespace.cluster.time().await
    }

    async fn review(&self, noted: Option<&str>) -> Result<Review> {
        review::review(&self.namespace, noted).await
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        diagnose::diagnose(&self.namespace).await
    }

    async fn close(&self, remains: Remains) {
        if remains == Remains::Free {
            self.namespace.lanes.revoke_all().await;
        }
        self.namespace.cluster.disconnect();
    }
}
