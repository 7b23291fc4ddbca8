//! The backend for the toy store.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use leasehold::backend::{
    Claim, ClaimId, LockBackend, Page, Placement, Record, Runtime, Scan, StoreTime, StoredClaim, StoredQueue,
    async_trait,
};
use leasehold::{Consistency, Guarantees, Result};

use crate::table::{Row, Table};

pub struct TableBackend {
    pub table: Table,
    pub ttl: Duration,
    pub runtime: Runtime,
}

#[async_trait]
impl LockBackend for TableBackend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::BestEffort)
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        // Read before the request, so that the claim's deadline is no later than the store's.
        let sent = self.runtime.now();
        let mut rows = self.table.begin();
        if rows.record.as_ref().map(|current| current.version) != Some(record.version) {
            return Ok(Placement::Stale);
        }
        let expires = Instant::now() + self.ttl;
        loop {
            // A repeated request finds the row of the first.
            if let Some((row, granted)) = rows.find(claim.name(), claim.id()) {
                row.expires = expires;
                claim.confirm(sent, self.ttl);
                let sequence = row.claim.sequence;
                return Ok(if granted { Placement::Granted(sequence) } else { Placement::Queued(sequence) });
            }
            let stored =
                StoredClaim::new(claim.id(), claim.limit(), rows.next_number(), claim.details().into());
            rows.queues.entry(claim.name().into()).or_default().push(Row { claim: stored, expires });
        }
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        loop {
            // Listen first and look second, or a release in between would be missed.
            let removed = self.table.removed.notified();
            let next_expiry = {
                let mut rows = self.table.begin();
                match rows.find(claim.name(), claim.id()) {
                    Some((_, false)) => {}
                    Some((_, true)) => return Ok(()),
                    None => {
                        claim.mark_removed();
                        return Ok(());
                    }
                }
                rows.queues.get(claim.name()).into_iter().flatten().map(|row| row.expires).min()
            };
            // This store announces no expiry.
            let left = next_expiry.map(|at| at.saturating_duration_since(Instant::now()));
            tokio::select! {
                () = removed => {}
                () = self.runtime.sleep(left.unwrap_or_default()) => {}
            }
        }
    }

    async fn renew(&self, claims: &[Arc<Claim>], _timeout: Duration) -> Result<()> {
        let sent = self.runtime.now();
        let mut rows = self.table.begin();
        for claim in claims {
            match rows.find(claim.name(), claim.id()) {
                Some((row, _)) => {
                    row.expires = Instant::now() + self.ttl;
                    claim.confirm(sent, self.ttl);
                }
                None => claim.mark_removed(),
            }
        }
        Ok(())
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        Ok(self.table.remove(claim.name(), claim.id()))
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let (wanted, size): (&(dyn Fn(&String) -> bool + Sync), _) = match scan {
            Scan::Name(only) => (&move |name| name == only, usize::MAX),
            Scan::Prefix { prefix, cursor, size, .. } => {
                (&move |name| name.starts_with(prefix) && Some(name) > cursor.as_ref(), *size)
            }
            other => return Err(other.unsupported()),
        };
        let rows = self.table.begin();
        let found = rows.queues.iter().filter(|(name, _)| wanted(name)).take(size);
        let copy = |queue: &Vec<Row>| queue.iter().map(|row| row.claim.clone()).collect();
        let queues: Vec<_> = found.map(|(name, queue)| StoredQueue::new(name.clone(), copy(queue))).collect();
        let next = queues.last().filter(|_| queues.len() == size).map(|last| last.name.clone());
        Ok(Page::new(queues, next))
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        Ok(self.table.remove(name, id))
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        Ok(self.table.begin().record.clone())
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        let mut rows = self.table.begin();
        let as_expected = rows.record.as_ref().map(|current| current.version) == expected;
        if as_expected {
            rows.record = Some(Record::new(rows.next_number(), text));
        }
        Ok(as_expected)
    }

    async fn erase(&self) -> Result<()> {
        self.table.begin().record = None;
        Ok(())
    }

    async fn time(&self) -> Result<Option<StoreTime>> {
        Ok(Some(StoreTime::new(SystemTime::now(), Duration::ZERO)))
    }
}
