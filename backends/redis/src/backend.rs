//! The [`LockBackend`] of Redis.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::*;
use leasehold_core::{Consistency, Error, ErrorKind, Guarantees, Result};

use crate::{RedisOptions, Topology};

/// One client's connection to one namespace on Redis.
#[derive(Debug)]
pub struct RedisBackend(Topology);

impl RedisBackend {
    /// Checks the settings. Connections are made when they are first needed.
    pub fn new(_settings: Settings, options: RedisOptions, _runtime: Runtime) -> Result<Self> {
        Ok(Self(options.topology))
    }
}

fn unwritten<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "the Redis backend is not written yet"))
}

#[async_trait]
impl LockBackend for RedisBackend {
    fn guarantees(&self) -> Guarantees {
        match self.0 {
            Topology::Redlock => Guarantees::unqueued(Consistency::BestEffort),
            _ => Guarantees::queued(Consistency::BestEffort),
        }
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
