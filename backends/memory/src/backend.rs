//! The backend trait on a [`MemoryStore`].

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use leasehold_core::backend::{
    Claim, ClaimId, Diagnosis, Finding, LockBackend, Marks, Page, Placement, Record, Runtime, Scan, Severity,
    StoreTime, StoredMark, StoredQueue,
};
use leasehold_core::{Guarantees, Result};

use crate::MemoryStore;
use crate::queue::Queue;

/// One client's use of a [`MemoryStore`].
#[derive(Debug)]
pub struct MemoryBackend {
    store: MemoryStore,
    /// Tells its claims from other clients'.
    client: ClaimId,
    ttl: Duration,
    runtime: Runtime,
}

impl MemoryBackend {
    /// A client of `store` whose claims last for `ttl`.
    pub fn new(store: MemoryStore, ttl: Duration, runtime: Runtime) -> Self {
        Self { store, client: ClaimId::random(), ttl, runtime }
    }
}

#[async_trait]
impl LockBackend for MemoryBackend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(self.store.consistency())
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        let sent = self.runtime.now();
        let mut state = self.store.reach()?;
        if state.record.as_ref().is_none_or(|current| current.version != record.version) {
            return Ok(Placement::Stale);
        }
        let (sequence, expires) = (state.next_sequence(), state.now() + self.ttl);
        Ok(state.with_queue(claim.name(), |queue| {
            if queue.find(claim.id()).is_none() {
                queue.push(claim, self.client, sequence, expires);
            }
            queue.own_ahead(claim.id(), self.client).inspect(|ahead| claim.follows(*ahead));
            let Some(entry) = queue.find(claim.id()).filter(|entry| entry.granted || claim.waits()) else {
                queue.remove(true, |entry| entry.claim.id() == claim.id());
                return Placement::Busy;
            };
            entry.expires = expires;
            claim.confirm(sent, self.ttl);
            if entry.granted { Placement::Granted(entry.sequence) } else { Placement::Queued(entry.sequence) }
        }))
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        loop {
            let waiting = {
                let mut state = self.store.reach()?;
                let now = state.now();
                state.with_queue(claim.name(), |queue| {
                    let until_expiry = queue.next_expiry().map_or(self.ttl, |expiry| expiry - now);
                    let entry = queue.find(claim.id()).or_else(|| {
                        claim.mark_removed();
                        None
                    })?;
                    (!entry.granted).then(|| (entry.wake.get_or_insert_default().clone(), until_expiry))
                })
            };
            let Some((wake, until_expiry)) = waiting else { return Ok(()) };
            tokio::select! {
                () = wake.notified() => {}
                () = self.runtime.sleep(until_expiry) => {}
            }
        }
    }

    async fn renew(&self, claims: &[Arc<Claim>], _timeout: Duration) -> Result<()> {
        let sent = self.runtime.now();
        let mut state = self.store.reach()?;
        state.remove_expired();
        let expires = state.now() + self.ttl;
        for claim in claims {
            match state.queues.get_mut(claim.name()).and_then(|queue| queue.find(claim.id())) {
                Some(entry) => {
                    entry.expires = expires;
                    claim.confirm(sent, self.ttl);
                }
                None => claim.mark_removed(),
            }
        }
        Ok(())
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        let mut state = self.store.reach()?;
        Ok(state.with_queue(claim.name(), |queue| queue.remove(true, |entry| entry.claim.id() == claim.id())))
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let mut state = self.store.reach()?;
        let (names, next) = match scan {
            Scan::Name(name) => (vec![name.clone()], None),
            Scan::Prefix { prefix, cursor, size, .. } => {
                let start = cursor.as_ref().map_or(Bound::Included(prefix), Bound::Excluded);
                let names = state.queues.range::<String, _>((start, Bound::Unbounded)).map(|(name, _)| name);
                let names: Vec<_> =
                    names.take_while(|name| name.starts_with(prefix)).take(*size).cloned().collect();
                let next = names.last().filter(|_| names.len() == *size).cloned();
                (names, next)
            }
            other => return Err(other.unsupported()),
        };
        let queues = names.into_iter().map(|name| {
            let claims = state.with_queue(&name, |queue| queue.stored());
            StoredQueue::new(name, claims)
        });
        Ok(Page::new(queues.filter(|queue| !queue.claims.is_empty()).collect(), next))
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        Ok(self.store.reach()?.with_queue(name, |queue| queue.remove(false, |entry| entry.claim.id() == id)))
    }

    async fn amend(&self, claim: &Arc<Claim>, details: &str) -> Result<()> {
        let amend =
            |queue: &mut Queue| queue.find(claim.id()).map(|entry| entry.amended = Some(details.into()));
        self.store.reach()?.with_queue(claim.name(), amend);
        Ok(())
    }

    fn marks(&self) -> Option<&dyn Marks> {
        Some(self)
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        Ok(self.store.reach()?.record.clone())
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        let mut state = self.store.reach()?;
        let unchanged = state.record.as_ref().map(|record| record.version) == expected;
        if unchanged {
            state.record = Some(Record::new(state.next_sequence(), text));
        }
        Ok(unchanged)
    }

    async fn erase(&self) -> Result<()> {
        let mut state = self.store.reach()?;
        state.remove_expired();
        state.record = None;
        state.marks.clear();
        Ok(())
    }

    async fn time(&self) -> Result<Option<StoreTime>> {
        Ok(Some(StoreTime::new(self.store.reach()?.date(), Duration::ZERO)))
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        let mut diagnosis = Diagnosis::default();
        let message = "memory excludes within one process only; use any other backend for more";
        diagnosis.findings.push(Finding::new(Severity::Warning, message));
        Ok(diagnosis)
    }
}

#[async_trait]
impl Marks for MemoryBackend {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let mut state = self.store.reach()?;
        let (stands, end) =
            (state.with_queue(claim.name(), |queue| queue.find(claim.id()).is_some()), state.now() + keep);
        state.marks.extend(stands.then(|| (claim.name().into(), (details.into(), end))));
        Ok(stands)
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        let state = self.store.reach()?;
        let marks: Vec<_> = match scan {
            Scan::Name(name) => state.marks.get_key_value(name).into_iter().collect(),
            Scan::Prefix { prefix, .. } => {
                state.marks.iter().filter(|(name, _)| name.starts_with(prefix)).collect()
            }
            other => return Err(other.unsupported()),
        };
        let stored = marks
            .into_iter()
            .map(|(name, (details, end))| StoredMark::new(name.clone(), details.clone(), *end - state.now()));
        Ok((stored.filter(|mark| !mark.left.is_zero()).collect(), None))
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let mut state = self.store.reach()?;
        Ok(state.marks.remove(name).is_some_and(|(_, end)| end > state.now()))
    }
}
