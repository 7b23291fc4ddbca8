//! One namespace's locks, kept in this process.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use leasehold_core::backend::{Clock, Moment, Record};
use leasehold_core::{Consistency, Error, Result};
use parking_lot::{Mutex, MutexGuard};

use crate::queue::Queue;

/// Locks kept in this process. Its clones are the same store.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<State>>);

pub(crate) struct State {
    pub(crate) queues: BTreeMap<String, Queue>,
    /// Each with its details, and when it ends.
    pub(crate) marks: BTreeMap<String, (String, Moment)>,
    pub(crate) record: Option<Record>,
    pub(crate) consistency: Consistency,
    clock: Clock,
    /// When the store was made, on its own clock and on the calendar.
    made: (Moment, SystemTime),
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
        // Counting on from the time keeps tokens rising when the process starts again.
        let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        Self(Arc::new(Mutex::new(State {
            queues: BTreeMap::new(),
            marks: BTreeMap::new(),
            record: None,
            consistency: Consistency::BestEffort,
            clock,
            made: (clock.now(), SystemTime::now()),
            sequence: micros.try_into().unwrap_or(0),
            available: true,
        })))
    }

    /// The store that every client in this process with `backend = "memory"` and this namespace uses.
    #[doc(hidden)]
    pub fn of_namespace(namespace: &str) -> Self {
        static STORES: Mutex<BTreeMap<String, MemoryStore>> = Mutex::new(BTreeMap::new());
        STORES.lock().entry(namespace.into()).or_default().clone()
    }

    #[doc(hidden)]
    pub fn pose_as(&self, consistency: Consistency) {
        self.0.lock().consistency = consistency;
    }

    #[doc(hidden)]
    pub fn set_available(&self, available: bool) {
        self.0.lock().available = available;
    }

    #[doc(hidden)]
    pub fn remove_holders(&self, name: &str) -> bool {
        self.0.lock().with_queue(name, |queue| queue.remove(false, |entry| entry.granted))
    }

    /// How many names the store keeps anything for.
    #[doc(hidden)]
    pub fn name_count(&self) -> usize {
        let state = self.0.lock();
        state.queues.len() + state.marks.values().filter(|(_, end)| *end > state.now()).count()
    }

    pub(crate) fn consistency(&self) -> Consistency {
        self.0.lock().consistency
    }

    pub(crate) fn reach(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.0.lock();
        if state.available { Ok(state) } else { Err(Error::unavailable("a test has made it so")) }
    }
}

impl State {
    pub(crate) fn now(&self) -> Moment {
        self.clock.now()
    }

    /// The date, which moves with the store's clock, and so stands still while a test has paused that.
    pub(crate) fn date(&self) -> SystemTime {
        let (moment, date) = self.made;
        date + (self.now() - moment)
    }

    pub(crate) fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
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
