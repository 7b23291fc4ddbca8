//! The back of a line: the calls that have no claim yet.

use std::collections::BTreeMap;

use super::events::Call;

/// Calls by their numbers. Tries are kept apart, so that they can be refused without a search through those that wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Back<C> {
    tries: BTreeMap<u64, C>,
    waiting: BTreeMap<u64, C>,
}

impl<C: Call> Back<C> {
    pub(super) fn new() -> Self {
        Self { tries: BTreeMap::new(), waiting: BTreeMap::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.tries.len() + self.waiting.len()
    }

    pub(super) fn insert(&mut self, call: C) {
        if call.waits() {
            self.waiting.insert(call.number(), call);
        } else {
            self.tries.insert(call.number(), call);
        }
    }

    pub(super) fn remove(&mut self, number: u64) {
        self.tries.remove(&number);
        self.waiting.remove(&number);
    }

    /// The oldest call of either kind.
    pub(super) fn first(&self) -> Option<&C> {
        let firsts = [self.tries.values().next(), self.waiting.values().next()];
        firsts.into_iter().flatten().min_by_key(|call| call.number())
    }

    /// The call with this number, if it is here and is no try.
    pub(super) fn waiting(&self, number: u64) -> Option<&C> {
        self.waiting.get(&number)
    }

    /// The number of the newest try, or 0 if there is none.
    pub(super) fn last_try(&self) -> u64 {
        self.tries.keys().next_back().copied().unwrap_or(0)
    }

    /// Takes the oldest try, if it meets the condition.
    pub(super) fn pop_try_if(&mut self, condition: impl Fn(&C) -> bool) -> Option<C> {
        let first = self.tries.first_entry()?;
        condition(first.get()).then(|| first.remove())
    }

    /// Takes the oldest call that waits, if it meets the condition.
    pub(super) fn pop_waiting_if(&mut self, condition: impl Fn(&C) -> bool) -> Option<C> {
        let first = self.waiting.first_entry()?;
        condition(first.get()).then(|| first.remove())
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = C> + use<C> {
        let Self { tries, waiting } = std::mem::replace(self, Self::new());
        tries.into_values().chain(waiting.into_values())
    }
}
