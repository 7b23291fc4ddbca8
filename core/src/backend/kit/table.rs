//! What a backend knows of each of its claims.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use crate::backend::ClaimId;

/// An entry for each claim, from its acquire to its release. It gives memory back as it empties.
///
/// Closures run under its lock, so they must not use the table again.
#[derive(Debug)]
pub struct ClaimTable<T>(Mutex<HashMap<ClaimId, T, RandomState>>);

impl<T> ClaimTable<T> {
    /// Sets a claim's entry, and returns the one that it had.
    pub fn insert(&self, id: ClaimId, entry: T) -> Option<T> {
        self.0.lock().insert(id, entry)
    }

    /// Reads or changes a claim's entry, if it has one.
    pub fn with<R>(&self, id: ClaimId, visit: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.lock().get_mut(&id).map(visit)
    }

    /// Takes a claim's entry out.
    pub fn remove(&self, id: ClaimId) -> Option<T> {
        let mut entries = self.0.lock();
        let entry = entries.remove(&id);
        shrink(&mut entries);
        entry
    }

    /// Visits every entry, and drops those for which `keep` returns `false`.
    pub fn retain(&self, mut keep: impl FnMut(ClaimId, &mut T) -> bool) {
        let mut entries = self.0.lock();
        entries.retain(|id, entry| keep(*id, entry));
        shrink(&mut entries);
    }
}

impl<T> Default for ClaimTable<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// Gives back the memory of a table that has mostly emptied.
pub(crate) fn shrink<K: Eq + Hash, V>(table: &mut HashMap<K, V, impl BuildHasher>) {
    if table.capacity() > 1024 && table.capacity() / 8 > table.len() {
        table.shrink_to(table.len() * 2);
    }
}
