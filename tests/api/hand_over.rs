//! A grant that passes from one call of a client to the next, without a word from the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use leasehold::backend::{Claim, ClaimId, LockBackend, Page, Placement, Record, Scan, async_trait};
use leasehold::testing::{MemoryBackend, MemoryStore};
use leasehold::{Config, Error, Guarantees, Locks, Result};
use tokio::sync::Barrier;
use tokio::task::yield_now;
use tokio::time::timeout;

/// Its second acquire is placed, loses its place, and fails once the test has met it twice at the barrier.
struct Forgetful {
    inner: MemoryBackend,
    acquires: AtomicUsize,
    barrier: Arc<Barrier>,
}

#[async_trait]
impl LockBackend for Forgetful {
    fn guarantees(&self) -> Guarantees {
        self.inner.guarantees()
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        let placement = self.inner.acquire(claim, record).await;
        if self.acquires.fetch_add(1, SeqCst) != 1 {
            return placement;
        }
        self.inner.release(claim).await?;
        self.barrier.wait().await;
        self.barrier.wait().await;
        Err(Error::unavailable("the lease ran out"))
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.inner.wait(claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        self.inner.renew(claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.inner.release(claim).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        self.inner.inspect(scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        self.inner.evict(name, id).await
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        self.inner.read_record().await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        self.inner.write_record(expected, text).await
    }

    async fn erase(&self) -> Result<()> {
        self.inner.erase().await
    }
}

#[tokio::test]
async fn whom_a_claim_followed_in_a_failed_attempt_does_not_count_in_the_next() -> Result<()> {
    let (store, barrier) = (MemoryStore::default(), Arc::new(Barrier::new(2)));
    let client = |acquires| {
        let (store, barrier) = (store.clone(), barrier.clone());
        let builder = Locks::builder(Config::from_toml("stores.default.backend = 'forgetful'")?);
        let builder = builder.backend("forgetful", move |settings, runtime| {
            let inner = MemoryBackend::new(store.clone(), settings.ttl, runtime);
            Ok(Forgetful { inner, acquires: AtomicUsize::new(acquires), barrier: barrier.clone() })
        });
        builder.build()
    };
    let (locks, rival) = (client(0)?, client(2)?);
    let until_claims_are = async |count| {
        while rival.inspect("job").await.unwrap().len() < count {
            yield_now().await;
        }
    };

    let held = locks.lock("job").await?;
    let mut last = tokio::spawn(locks.request("job").acquire());
    barrier.wait().await;
    let between = tokio::spawn(rival.request("job").acquire());
    until_claims_are(2).await;
    barrier.wait().await;
    until_claims_are(3).await;

    held.release().await?;
    let between = between.await.unwrap()?;
    assert!(timeout(Duration::from_millis(200), &mut last).await.is_err(), "there are two holders");
    between.release().await?;
    last.await.unwrap()?.release().await
}
