//! The simulated server: queues of claims that expire, and the record. It tells nobody of what it does.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use leasehold::backend::{ClaimId, Record, StoredClaim, StoredQueue, granted_count};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::calendar::Calendar;

#[derive(Default)]
pub struct Store {
    table: Mutex<Table>,
    /// Signals that a claim was removed.
    pub changed: Notify,
}

impl Store {
    pub fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap()
    }
}

#[derive(Default)]
pub struct Table {
    queues: BTreeMap<String, Vec<Row>>,
    pub record: Option<Record>,
    /// Without one, the store keeps no marks and shows no time.
    pub calendar: Option<Calendar>,
    /// The source of sequences and of the record's versions.
    pub counter: u64,
    /// When the server is done with the requests that it has accepted.
    pub busy_until: Option<Instant>,
}

pub struct Row {
    pub claim: StoredClaim,
    pub client: usize,
    pub expires: Instant,
}

impl Table {
    pub fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// A name's live claims.
    pub fn queue(&mut self, name: &str) -> &mut Vec<Row> {
        let (queue, now) = (self.queues.entry(name.into()).or_default(), Instant::now());
        queue.retain(|row| row.expires > now);
        queue
    }

    /// A live claim, and whether it is granted.
    pub fn find(&mut self, name: &str, id: ClaimId) -> Option<(&mut Row, bool)> {
        let queue = self.queue(name);
        let place = queue.iter().position(|row| row.claim.id == id)?;
        let granted = place < granted_count(queue.iter().map(|row| row.claim.limit));
        Some((&mut queue[place], granted))
    }

    pub fn remove(&mut self, name: &str, id: ClaimId) -> bool {
        self.queue(name).extract_if(.., |row| row.claim.id == id).count() > 0
    }

    pub fn list(&mut self, chosen: impl Fn(&str) -> bool) -> Vec<StoredQueue> {
        let names: Vec<_> = self.queues.keys().filter(|name| chosen(name)).cloned().collect();
        let queues = names.into_iter().map(|name| {
            let claims = self.queue(&name).iter().map(|row| row.claim.clone()).collect();
            StoredQueue::new(name, claims)
        });
        queues.filter(|queue| !queue.claims.is_empty()).collect()
    }
}
