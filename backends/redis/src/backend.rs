//! Makes the backend that a store's settings ask for.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{
    Claim, ClaimId, Diagnosis, Endpoint, LockBackend, Marks, Page, Placement, Record, Remains, Review,
    Runtime, Scan, Schedule, Settings, StoreTime, async_trait,
};
use leasehold_core::{Consistency, Guarantees, Result};

use crate::action::Verb;
use crate::connection::Servers;
use crate::options::{Options, Topology};
use crate::queues::Queues;
use crate::redlock::Redlock;
use crate::{clock, diagnose, inspect, record, review};

/// One client's backend for one namespace on Redis. It connects when it is first used.
///
/// Fails as misconfigured if the settings contradict each other, or the certificates cannot be used.
pub fn open(settings: Settings, runtime: Runtime) -> Result<Arc<dyn LockBackend>> {
    let options: Options = settings.options()?;
    options.check(&settings)?;
    if options.mode != Topology::Redlock {
        return Ok(Arc::new(Queues::new(Servers::new(settings, &options, runtime)?)));
    }
    let node = |endpoint: &Endpoint| {
        let mut settings = settings.clone();
        settings.endpoints = vec![endpoint.clone()];
        Servers::new(settings, &options, runtime.clone())
    };
    let nodes = settings.endpoints.iter().map(node).collect::<Result<_>>()?;
    Ok(Arc::new(Redlock::new(nodes, &settings, runtime)))
}

#[async_trait]
impl LockBackend for Queues {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::BestEffort)
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        self.place(claim, record.version).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.await_grant(claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        self.renew_all(claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.release_own(claim).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        inspect::inspect(&self.keyspace.pool, scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        self.evict_any(name, id).await
    }

    async fn amend(&self, claim: &Arc<Claim>, details: &str) -> Result<()> {
        self.run(claim.name(), claim.id(), Verb::Amend { details: details.into() }).await.map(drop)
    }

    fn marks(&self) -> Option<&dyn Marks> {
        Some(self)
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        let stored = record::read(&self.keyspace.pool).await?;
        self.witness.observe_lost(stored.as_ref().and_then(|stored| stored.lost));
        Ok(stored.map(|stored| stored.record))
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        record::write(&self.keyspace.pool, expected, text).await
    }

    async fn erase(&self) -> Result<()> {
        self.erase_marks().await?;
        record::erase(&self.keyspace.pool).await
    }

    async fn time(&self) -> Result<Option<StoreTime>> {
        clock::read(&self.keyspace.pool).await.map(Some)
    }

    async fn review(&self, noted: Option<&str>) -> Result<Review> {
        review::review(&self.keyspace.pool, &self.witness, noted).await
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        diagnose::diagnose(&self.keyspace.pool).await
    }

    /// Each claim has a lease of its own, so whatever remains ends by itself.
    async fn close(&self, _remains: Remains) {
        self.keyspace.close();
    }

    fn partition(&self, name: &str) -> usize {
        self.servers.layout.shard(name)
    }

    fn schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        schedule.partitions = self.servers.layout.shards();
        schedule
    }
}
