//! The [`LockBackend`] itself.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{
    Claim, ClaimId, LockBackend, Page, Placement, Record, Runtime, Scan, Settings, async_trait,
};
use leasehold_core::{Consistency, Error, ErrorKind, Guarantees, Result};

/// Locks in one namespace of a ZooKeeper ensemble.
#[derive(Debug)]
pub struct ZooKeeperBackend(());

impl ZooKeeperBackend {
    /// Checks the settings. It connects on first use.
    pub fn new(_settings: Settings, _runtime: Runtime) -> Result<Self> {
        Ok(Self(()))
    }
}

fn unwritten<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "the ZooKeeper backend is not written yet"))
}

#[async_trait]
impl LockBackend for ZooKeeperBackend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::Cp)
    }

    async fn acquire(&self, _: &Arc<Claim>, _: &Arc<Record>) -> Result<Placement> {
        unwritten()
    }

    async fn wait(&self, _: &Arc<Claim>) -> Result<()> {
        unwritten()
    }

    async fn renew(&self, _: &[Arc<Claim>], _: Duration) -> Result<()> {
        unwritten()
    }

    async fn release(&self, _: &Arc<Claim>) -> Result<bool> {
        unwritten()
    }

    async fn inspect(&self, _: &Scan) -> Result<Page> {
        unwritten()
    }

    async fn evict(&self, _: &str, _: ClaimId) -> Result<bool> {
        unwritten()
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        unwritten()
    }

    async fn write_record(&self, _: Option<u64>, _: &str) -> Result<bool> {
        unwritten()
    }

    async fn erase(&self) -> Result<()> {
        unwritten()
    }
}
