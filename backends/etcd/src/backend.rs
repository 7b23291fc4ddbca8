//! The backend's public face.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{
    Claim, ClaimId, LockBackend, Page, Placement, Record, Runtime, Scan, Settings, async_trait,
};
use leasehold_core::{Consistency, Error, ErrorKind, Guarantees, Result};

/// Locks in one namespace of an etcd cluster.
#[derive(Debug)]
pub struct EtcdBackend(());

impl EtcdBackend {
    /// Checks the settings. It connects on first use.
    pub fn new(_settings: Settings, _runtime: Runtime) -> Result<Self> {
        Ok(Self(()))
    }
}

fn unfinished<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "the etcd backend is not written yet"))
}

#[async_trait]
impl LockBackend for EtcdBackend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::Cp)
    }
    async fn acquire(&self, _: &Arc<Claim>, _: &Arc<Record>) -> Result<Placement> {
        unfinished()
    }
    async fn wait(&self, _: &Arc<Claim>) -> Result<()> {
        unfinished()
    }
    async fn renew(&self, _: &[Arc<Claim>], _: Duration) -> Result<()> {
        unfinished()
    }
    async fn release(&self, _: &Arc<Claim>) -> Result<bool> {
        unfinished()
    }
    async fn inspect(&self, _: &Scan) -> Result<Page> {
        unfinished()
    }
    async fn evict(&self, _: &str, _: ClaimId) -> Result<bool> {
        unfinished()
    }
    async fn read_record(&self) -> Result<Option<Record>> {
        unfinished()
    }
    async fn write_record(&self, _: Option<u64>, _: &str) -> Result<bool> {
        unfinished()
    }
    async fn erase(&self) -> Result<()> {
        unfinished()
    }
}
