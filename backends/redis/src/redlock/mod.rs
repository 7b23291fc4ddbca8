//! Exclusive locks on a majority of independent primaries.

mod acquire;
mod diagnose;
mod inspect;
mod nodes;
mod quorum;
mod record;
mod renew;
mod review;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use leasehold_core::backend::{
    Claim, ClaimId, Diagnosis, LockBackend, Page, Placement, Record, Remains, Review, Scan, StoreTime,
    async_trait,
};
use leasehold_core::{Consistency, Guarantees, Result};
pub(crate) use nodes::Redlock;
use nodes::is_present;

use crate::action::{Answer, Outcome, Verb};
use crate::error::unknown_release;
use crate::renew::RENEWALS_PER_CALL;

/// How long `close` waits for the nodes that no decision waited for.
const FLUSH_LIMIT: Duration = Duration::from_millis(200);

#[async_trait]
impl LockBackend for Redlock {
    fn guarantees(&self) -> Guarantees {
        Guarantees::unqueued(Consistency::BestEffort)
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        let placement = self.place(claim, record.version).await?;
        self.start_upkeep_if_due();
        Ok(placement)
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        self.await_release(claim).await
    }

    /// Batches go side by side, so that one which waits for a silent node holds up no other.
    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        self.start_upkeep_if_due();
        let batches: Vec<_> =
            claims.chunks(RENEWALS_PER_CALL).map(|it| self.renew_batch(it, timeout)).collect();
        join_all(batches).await.into_iter().collect()
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        let is_absent = |outcome: &Outcome| outcome.answer == Answer::Absent;
        let mut votes = self.act(claim.name(), claim.id(), Verb::Release).majority().await?;
        votes.linger(&self.runtime, |votes| votes.carry(is_present) || votes.veto(is_absent)).await;
        match votes.veto(is_absent) {
            true if !votes.veto(|outcome| is_absent(outcome) && !outcome.repeated) => Err(unknown_release()),
            was_gone => Ok(!was_gone),
        }
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        self.list(scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        let mut votes = self.act(name, id, Verb::Release).majority().await?;
        votes.linger(&self.runtime, |_| false).await;
        Ok(votes.count(is_present) > 0)
    }

    async fn amend(&self, claim: &Arc<Claim>, details: &str) -> Result<()> {
        self.act(claim.name(), claim.id(), Verb::Amend { details: details.into() }).majority().await.map(drop)
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        self.latest_record().await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        let is_written = self.replace_record(expected, text).await?;
        if expected.is_none() {
            // A node keeps its run id in the record, so it could not be told that before.
            self.examine_nodes().linger(&self.runtime, |_| false).await;
        }
        Ok(is_written)
    }

    async fn erase(&self) -> Result<()> {
        let votes = self.ask(|node| async move { crate::record::erase(&node.pool).await });
        votes.majority().await?.linger(&self.runtime, |_| false).await;
        Ok(())
    }

    /// The median, so that one wrong clock decides nothing.
    async fn time(&self) -> Result<Option<StoreTime>> {
        let mut votes =
            self.ask(|node| async move { crate::clock::read(&node.pool).await }).majority().await?;
        votes.linger(&self.runtime, |_| false).await;
        votes.answers.sort_by_key(|time| time.at);
        Ok(votes.answers.get((votes.answers.len() - 1) / 2).copied())
    }

    async fn review(&self, noted: Option<&str>) -> Result<Review> {
        self.review_nodes(noted).await
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        self.examine().await
    }

    async fn close(&self, _remains: Remains) {
        self.requests.close();
        let _ = self.runtime.timeout(FLUSH_LIMIT, self.requests.wait().map(Ok)).await;
        self.nodes.iter().for_each(|node| node.close());
    }
}
