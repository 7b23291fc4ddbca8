//! Locks that are held the way another library holds them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::backend::{
    Claim, ClaimId, Diagnosis, Limit, LockBackend, Page, Placement, Record, Remains, Scan, Schedule,
    StoredClaim, StoredQueue,
};
use crate::claim::Details;
use crate::ledger::Ledger;
use crate::{Error, ErrorKind, Guarantees, Result};

/// Another library's exclusive lock, which a route takes after its own if it names the store in `also`.
///
/// Its methods owe what those of [`LockBackend`] do, with these differences. There is no record. A sequence is any
/// number from 1 on, and is not used. A client has at most one claim per name that it has not let go.
#[async_trait]
pub trait Protocol: Send + Sync + 'static {
    /// Whether the store is CP, and whether the other library keeps an order.
    fn guarantees(&self) -> Guarantees;

    /// Fails as [invalid input](ErrorKind::InvalidInput) if the other library cannot express the name.
    fn check_name(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Takes the lock, or a place in its queue.
    async fn acquire(&self, claim: &Arc<Claim>) -> Result<Placement>;

    /// Waits for the claim's turn, or after [`Placement::Busy`] until another try is worthwhile.
    async fn wait(&self, claim: &Arc<Claim>) -> Result<()>;

    /// Extends the claims' leases.
    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()>;

    /// Removes this claim and no other, and wakes the other library's waiters.
    async fn release(&self, claim: &Arc<Claim>) -> Result<bool>;

    /// The names that the other library's clients hold, each with what it says of its holder, and the cursor of the
    /// next page. Locks that leasehold's clients hold are left out.
    async fn holders(&self, scan: &Scan) -> Result<(Vec<(String, String)>, Option<String>)>;

    /// Reports the server's version, and whatever endangers locks there.
    async fn diagnose(&self) -> Result<Diagnosis>;

    /// Stops background work and disconnects.
    async fn close(&self, remains: Remains);

    /// Which of the store's [partitions](Schedule::partitions) serves a name.
    fn partition(&self, _name: &str) -> usize {
        0
    }

    /// When and where it wants to be called.
    fn schedule(&self) -> Schedule {
        Schedule::default()
    }
}

/// A [`Protocol`] as the driver sees it: a store whose record is always empty.
pub(crate) struct Foreign(pub(crate) Arc<dyn Protocol>);

fn not_ours() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "its locks are another library's, so leasehold changes only its own there",
    )
}

#[async_trait]
impl LockBackend for Foreign {
    fn guarantees(&self) -> Guarantees {
        Guarantees { shared: false, permits: false, ..self.0.guarantees() }
    }

    async fn acquire(&self, claim: &Arc<Claim>, _: &Arc<Record>) -> Result<Placement> {
        self.0.acquire(claim).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.0.wait(claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        self.0.renew(claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.0.release(claim).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let (holders, next) = self.0.holders(scan).await?;
        let queue = |(name, holder): (String, String)| {
            let details = Details { label: Some(holder.into()), ..Details::default() }.text();
            StoredQueue::new(name, vec![StoredClaim::new(ClaimId::random(), Limit::EXCLUSIVE, 1, details)])
        };
        Ok(Page::new(holders.into_iter().map(queue).collect(), next))
    }

    async fn evict(&self, _: &str, _: ClaimId) -> Result<bool> {
        Err(not_ours())
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        Ok(Some(Record::new(0, Ledger::default().text()?)))
    }

    async fn write_record(&self, _: Option<u64>, _: &str) -> Result<bool> {
        Err(not_ours())
    }

    async fn erase(&self) -> Result<()> {
        Err(not_ours())
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        self.0.diagnose().await
    }

    async fn close(&self, remains: Remains) {
        self.0.close(remains).await;
    }

    fn partition(&self, name: &str) -> usize {
        self.0.partition(name)
    }

    fn schedule(&self) -> Schedule {
        self.0.schedule()
    }
}
