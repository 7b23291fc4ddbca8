//! Guesses whether a name has a container. A right guess saves a round trip, and a wrong one costs one.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

const SLOTS: usize = 4096;
const HINT_BITS: u32 = 0b11;

/// What this client last saw of a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// No container, or nothing is remembered.
    Vacant = 0,
    /// A container with one claim.
    Single = 1,
    /// A container with several claims.
    Crowded = 2,
}

/// A table of fixed size, in which a name pushes out whichever had its slot.
pub struct Hints {
    hasher: RandomState,
    slots: Box<[AtomicU32]>,
}

impl Hints {
    pub fn new() -> Self {
        Self { hasher: RandomState::new(), slots: (0..SLOTS).map(|_| AtomicU32::new(0)).collect() }
    }

    pub fn get(&self, name: &str) -> Hint {
        let (slot, tag) = self.locate(name);
        let stored = slot.load(Relaxed);
        let is = |hint: &Hint| stored == tag | *hint as u32;
        [Hint::Single, Hint::Crowded].into_iter().find(is).unwrap_or(Hint::Vacant)
    }

    pub fn set(&self, name: &str, hint: Hint) {
        let (slot, tag) = self.locate(name);
        slot.store(tag | hint as u32, Relaxed);
    }

    fn locate(&self, name: &str) -> (&AtomicU32, u32) {
        let hash = self.hasher.hash_one(name);
        (&self.slots[hash as usize % SLOTS], (hash >> 32) as u32 & !HINT_BITS)
    }
}
