//! A toy store: one namespace's rows behind a mutex. A real backend has a server here.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use leasehold::backend::{ClaimId, Record, StoredClaim, granted_count};
use tokio::sync::Notify;

#[derive(Clone, Default)]
pub struct Table {
    rows: Arc<Mutex<Rows>>,
    pub removed: Arc<Notify>,
}

#[derive(Default)]
pub struct Rows {
    pub queues: BTreeMap<String, Vec<Row>>,
    pub record: Option<Record>,
    last_number: u64,
}

pub struct Row {
    pub claim: StoredClaim,
    pub expires: Instant,
}

impl Table {
    /// Begins a transaction, which sees no expired claim.
    pub fn begin(&self) -> MutexGuard<'_, Rows> {
        let (mut rows, now) = (self.rows.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        rows.queues.retain(|_, queue| {
            queue.retain(|row| row.expires > now);
            !queue.is_empty()
        });
        rows
    }

    pub fn remove(&self, name: &str, id: ClaimId) -> bool {
        let mut rows = self.begin();
        self.removed.notify_waiters();
        rows.queues
            .get_mut(name)
            .is_some_and(|queue| queue.extract_if(.., |row| row.claim.id == id).count() > 0)
    }

    /// Loses everything, as a server does that restarts without its data.
    pub fn forget(&self) {
        *self.begin() = Rows::default();
    }

    pub fn names(&self) -> Vec<String> {
        self.begin().queues.keys().cloned().collect()
    }
}

impl Rows {
    /// Numbers a claim or a write of the record. The numbers follow the clock, in microseconds, so they keep rising even
    /// after a loss of data. A store that can only count its writes says so in `LockBackend::review`.
    pub fn next_number(&mut self) -> u64 {
        let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        self.last_number = (self.last_number + 1).max(micros.try_into().unwrap_or(0));
        self.last_number
    }

    /// A claim's row, and whether it is granted.
    pub fn find(&mut self, name: &str, id: ClaimId) -> Option<(&mut Row, bool)> {
        let queue = self.queues.get_mut(name)?;
        let granted = granted_count(queue.iter().map(|row| row.claim.limit));
        let (position, row) = queue.iter_mut().enumerate().find(|(_, row)| row.claim.id == id)?;
        Some((row, position < granted))
    }
}
