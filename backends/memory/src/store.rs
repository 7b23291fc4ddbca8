//! One namespace's locks, kept in this process.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use leasehold_core::backend::{Clock, Moment, Record};
use leasehold_core::{Consistency, Error, Result};
use parking_lot::{Mutex, MutexGuard};

use crate::queue::Queue;

/// Locks kept in this process. Its clones are the same store.
#[derive(Clone)]
pub struct MemoryStore {
    state: Arc<Mutex<State>>,
    /// Set while those who use this handle cannot reach the store.
    is_cut_off: Arc<AtomicBool>,
}

pub(crate) struct State {
    pub(crate) queues: BTreeMap<String, Queue>,
    /// Each with its details, and when it ends.
    pub(crate) marks: BTreeMap<String, (String, Moment)>,
    pub(crate) record: Option<Record>,
    pub(crate) consistency: Consistency,
    clock: Clock,
    /// One time, on the store's own clock and on the calendar.
    epoch: (Moment, SystemTime),
    sequence: u64,
    available: bool,
}

impl MemoryStore {
    /// An empty store on the real clock.
    pub fn new() -> Self {
        Self::with_clock(Clock::real())
    }

    #[doc(hidden)]
    pub fn with_clock(clock: Clock) -> Self {
        let state = State {
            queues: BTreeMap::new(),
            marks: BTreeMap::new(),
            record: None,
            consistency: Consistency::BestEffort,
            clock,
            epoch: (clock.now(), SystemTime::now()),
            sequence: 0,
            available: true,
        };
        Self { state: Arc::new(Mutex::new(state)), is_cut_off: Arc::default() }
    }

    /// The store that every client in this process with `backend = "memory"` and this namespace uses.
    #[doc(hidden)]
    pub fn of_namespace(namespace: &str) -> Self {
        static STORES: Mutex<BTreeMap<String, MemoryStore>> = Mutex::new(BTreeMap::new());
        STORES.lock().entry(namespace.into()).or_default().clone()
    }

    #[doc(hidden)]
    pub fn pose_as(&self, consistency: Consistency) {
        self.state.lock().consistency = consistency;
    }

    #[doc(hidden)]
    pub fn set_available(&self, available: bool) {
        self.state.lock().available = available;
    }

    #[doc(hidden)]
    pub fn remove_holders(&self, name: &str) -> bool {
        self.state.lock().with_queue(name, |queue| queue.remove(false, |entry| entry.granted))
    }

    /// Removes the holders of a name, who learn of it only when they next ask.
    #[doc(hidden)]
    pub fn forget_holders(&self, name: &str) -> bool {
        self.state.lock().with_queue(name, |queue| queue.remove(true, |entry| entry.granted))
    }

    /// The same store, behind a handle that is cut off while the flag is set.
    #[doc(hidden)]
    pub fn behind(&self, is_cut_off: Arc<AtomicBool>) -> Self {
        Self { state: self.state.clone(), is_cut_off }
    }

    #[doc(hidden)]
    pub fn set_date(&self, date: SystemTime) {
        let mut state = self.state.lock();
        state.epoch = (state.now(), date);
    }

    /// Loses all claims, marks and the record, and tells no client.
    #[doc(hidden)]
    pub fn forget(&self) {
        let mut state = self.state.lock();
        state.queues.clear();
        state.marks.clear();
        state.record = None;
    }

    /// How many names the store keeps anything for.
    #[doc(hidden)]
    pub fn name_count(&self) -> usize {
        let state = self.state.lock();
        state.queues.len() + state.marks.values().filter(|(_, end)| *end > state.now()).count()
    }

    pub(crate) fn consistency(&self) -> Consistency {
        self.state.lock().consistency
    }

    pub(crate) fn reach(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        if state.available && !self.is_cut_off.load(Relaxed) {
            Ok(state)
        } else {
            Err(Error::unavailable("a test has made it so"))
        }
    }
}

impl State {
    pub(crate) fn now(&self) -> Moment {
        self.clock.now()
    }

    /// The date, which moves with the store's clock, and so stands still while a test has paused that.
    pub(crate) fn date(&self) -> SystemTime {
        let (moment, date) = self.epoch;
        date + (self.now() - moment)
    }

    /// Following the clock keeps tokens rising when the process starts again, or the locks come from another store.
    pub(crate) fn next_sequence(&mut self) -> u64 {
        let micros = self.date().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        self.sequence = (self.sequence + 1).max(micros.try_into().unwrap_or(0));
        self.sequence
    }

    /// Works on a name's live claims, and keeps nothing for a name without any.
    pub(crate) fn with_queue<T>(&mut self, name: &str, work: impl FnOnce(&mut Queue) -> T) -> T {
        let now = self.now();
        let (name, mut queue) =
            self.queues.remove_entry(name).unwrap_or_else(|| (name.into(), Queue::default()));
        queue.remove(false, |entry| entry.expires <= now);
        let result = work(&mut queue);
        if !queue.is_empty() {
            self.queues.insert(name, queue);
        }
        result
    }

    pub(crate) fn remove_expired(&mut self) {
        let now = self.now();
        self.marks.retain(|_, (_, end)| *end > now);
        self.queues.retain(|_, queue| {
            queue.remove(false, |entry| entry.expires <= now);
            !queue.is_empty()
        });
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("names", &self.name_count()).finish_non_exhaustive()
    }
}
