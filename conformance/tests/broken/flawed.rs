//! The example's backend, with one flaw.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leasehold::backend::{
    Claim, ClaimId, Limit, LockBackend, Page, Placement, Record, Scan, StoreTime, async_trait,
};
use leasehold::{Guarantees, Result};

use crate::backend::TableBackend;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// Renewals are confirmed and never sent.
    NoRenewal,
    /// A release removes whoever holds the lock.
    ReleaseWithoutOwnerCheck,
    /// A renewal writes a missing claim anew.
    RenewalRecreatesClaims,
    /// Sequences start again when no lock is held.
    TokenResets,
    /// Sequences count from the record's last write, and do not follow the clock.
    TokensIgnoreTheClock,
    /// An acquire that finds no record writes back the one that its client knows.
    HidesLostRecord,
    /// Claims do not expire while they wait.
    GrantsToDeadWaiters,
    /// Only holders are released.
    CancelLeavesClaim,
    /// A claim that arrives after its call has ended stays, as it would on a shared lease that nobody sweeps.
    KeepsLateClaims,
    /// Names that differ in case share a lock.
    NamesCollide,
    /// A new waiter goes ahead of the others.
    LastComeOrder,
    /// Clients count on twice the TTL that the store keeps.
    OverstatedLease,
    /// A repeated acquire adds a second entry.
    RepeatMakesTwoClaims,
    /// An acquire takes no notice of a changed record.
    IgnoresRecord,
    /// A write replaces the record whatever its version.
    OverwritesRecord,
    /// The record's versions begin again after an erasure.
    VersionsRestart,
    /// Every claim is stored as a reader.
    IgnoresLimits,
    /// Waiters look every two seconds.
    Polls,
}

pub struct Flawed(pub Flaw, pub TableBackend);

impl Flawed {
    async fn acquire_anyway(&self, claim: &Arc<Claim>) -> Result<Placement> {
        let current = self.1.read_record().await?.expect("the client has made the record");
        self.1.acquire(claim, &Arc::new(current)).await
    }

    fn is_granted(&self, claim: &Claim) -> Option<bool> {
        self.1.table.begin().find(claim.name(), claim.id()).map(|(_, granted)| granted)
    }

    /// Does to a claim that was just placed what the flaw does.
    fn spoil(&self, claim: &Claim, placement: Placement, repeated: bool) -> Placement {
        let mut rows = self.1.table.begin();
        let collides =
            rows.queues.keys().any(|name| name != claim.name() && name.eq_ignore_ascii_case(claim.name()));
        let version = rows.record.as_ref().map_or(0, |record| record.version);
        let Some(queue) = rows.queues.get_mut(claim.name()) else { return placement };
        let last = queue.len() - 1;
        match (self.0, placement) {
            (Flaw::TokenResets, Placement::Granted(_)) => return Placement::Granted(queue.len() as u64),
            (Flaw::TokensIgnoreTheClock, Placement::Granted(sequence)) => {
                return Placement::Granted(sequence - version);
            }
            (Flaw::NamesCollide, Placement::Granted(sequence)) if collides => {
                return Placement::Queued(sequence);
            }
            (Flaw::LastComeOrder, Placement::Queued(_)) => queue[1..].rotate_right(1),
            (Flaw::GrantsToDeadWaiters, Placement::Queued(_)) => queue[last].expires = far_off(),
            (Flaw::KeepsLateClaims, _) if !claim.is_wanted() => queue[last].expires = far_off(),
            (Flaw::IgnoresLimits, Placement::Granted(sequence) | Placement::Queued(sequence)) => {
                queue[last].claim.limit = Limit::SHARED;
                return Placement::Granted(sequence);
            }
            (Flaw::RepeatMakesTwoClaims, _) if repeated => {
                let mut twin =
                    crate::table::Row { claim: queue[last].claim.clone(), expires: queue[last].expires };
                twin.claim.id = ClaimId::random();
                queue.push(twin);
            }
            _ => {}
        }
        placement
    }
}

fn far_off() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}

#[async_trait]
impl LockBackend for Flawed {
    fn guarantees(&self) -> Guarantees {
        self.1.guarantees()
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        let repeated = self.is_granted(claim).is_some();
        if self.0 == Flaw::HidesLostRecord {
            self.1.table.begin().record.get_or_insert_with(|| Record::clone(record));
        }
        let placement = match self.0 {
            Flaw::IgnoresRecord => self.acquire_anyway(claim).await?,
            _ => self.1.acquire(claim, record).await?,
        };
        if self.0 == Flaw::OverstatedLease {
            claim.confirm(self.1.runtime.now(), self.1.ttl * 2);
        }
        Ok(self.spoil(claim, placement, repeated))
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        while self.0 == Flaw::Polls && self.is_granted(claim) == Some(false) {
            self.1.runtime.sleep(Duration::from_secs(2)).await;
        }
        self.1.wait(claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        for claim in claims {
            match self.0 {
                Flaw::NoRenewal => claim.confirm(self.1.runtime.now(), self.1.ttl),
                Flaw::RenewalRecreatesClaims => drop(self.acquire_anyway(claim).await?),
                Flaw::GrantsToDeadWaiters if self.is_granted(claim) == Some(false) => {
                    claim.confirm(self.1.runtime.now(), self.1.ttl);
                }
                _ => self.1.renew(std::slice::from_ref(claim), timeout).await?,
            }
        }
        Ok(())
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        match self.0 {
            Flaw::ReleaseWithoutOwnerCheck => {
                let holder = self.1.table.begin().queues.get(claim.name()).map(|queue| queue[0].claim.id);
                Ok(holder.is_some_and(|id| self.1.table.remove(claim.name(), id)))
            }
            Flaw::CancelLeavesClaim if self.is_granted(claim) == Some(false) => Ok(true),
            _ => self.1.release(claim).await,
        }
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        self.1.inspect(scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        self.1.evict(name, id).await
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        self.1.read_record().await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        let current = self.1.read_record().await?.map(|record| record.version);
        let expected = if self.0 == Flaw::OverwritesRecord { current } else { expected };
        let written = self.1.write_record(expected, text).await?;
        if written && self.0 == Flaw::VersionsRestart {
            self.1.table.begin().record = Some(Record::new(expected.unwrap_or(0) + 1, text));
        }
        Ok(written)
    }

    async fn erase(&self) -> Result<()> {
        self.1.erase().await
    }

    async fn time(&self) -> Result<Option<StoreTime>> {
        self.1.time().await
    }
}
