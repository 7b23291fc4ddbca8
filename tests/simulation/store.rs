//! The simulated server: queues of claims that expire, and the record. It tells nobody of what it does.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leasehold::backend::{ClaimId, Record, StoredClaim, StoredQueue, granted_count};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::calendar::Calendar;

/// What the store's clock shows at the start, in seconds since 1970.
const START: u64 = 1_800_000_000;
/// The store's clock is nearly a tenth fast, which is the most that a client allows for.
const CLOCK_RATE: f64 = 1.0989;

pub struct Store {
    table: Mutex<Table>,
    /// Signals that a claim was removed.
    pub changed: Notify,
}

impl Store {
    pub fn new() -> Self {
        let table = Table {
            queues: BTreeMap::new(),
            record: None,
            calendar: None,
            counter: 0,
            run: 0,
            busy_until: None,
            began: Instant::now(),
        };
        Self { table: Mutex::new(table), changed: Notify::new() }
    }

    pub fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap()
    }

    /// Starts the server again with the data of a copy. Its connections break.
    pub fn restart_from(&self, copy: Table) {
        let mut table = self.table();
        *table = Table { run: table.run + 1, ..copy };
        self.changed.notify_waiters();
    }
}

#[derive(Clone)]
pub struct Table {
    queues: BTreeMap<String, Vec<Row>>,
    pub record: Option<Record>,
    /// Without one, the store keeps no marks, and its clock is fast.
    pub calendar: Option<Calendar>,
    /// The source of sequences and of the record's versions.
    pub counter: u64,
    /// How often the server has restarted, which every reply shows.
    pub run: u64,
    /// When the server is done with the requests that it has accepted.
    pub busy_until: Option<Instant>,
    began: Instant,
}

#[derive(Clone)]
pub struct Row {
    pub claim: StoredClaim,
    /// The claim's token, without its generation.
    pub number: u64,
    pub client: usize,
    pub expires: Instant,
}

impl Row {
    pub fn new(claim: StoredClaim, client: usize, expires: Instant) -> Self {
        let base = serde_json::from_str::<serde_json::Value>(&claim.details).unwrap()["base"].as_i64();
        Self { number: claim.sequence.saturating_add_signed(base.unwrap_or(0)), claim, client, expires }
    }
}

impl Table {
    pub fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn date(&self) -> SystemTime {
        match &self.calendar {
            Some(calendar) => calendar.date(),
            None => UNIX_EPOCH + Duration::from_secs(START) + self.began.elapsed().mul_f64(CLOCK_RATE),
        }
    }

    /// Loses the claims and the record.
    pub fn flush(&mut self) {
        self.queues.clear();
        self.record = None;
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
