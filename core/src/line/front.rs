//! The front of a line: the calls that each have a claim in the store, or on its way there.

use std::collections::VecDeque;

use super::events::{Adjacent, Call};

/// How far a claim has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Progress {
    /// The claim is on its way. It was sent after the tries up to `last_try` had joined the line.
    Sent { last_try: u64 },
    /// The store has told the claim to wait.
    Queued(Option<Adjacent>),
}

/// A claim, and the call that gets the lock if nothing changes before the claim is granted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Entry<C, K> {
    pub(super) call: C,
    pub(super) claim: K,
    pub(super) progress: Progress,
}

impl<C, K> Entry<C, K> {
    pub(super) fn is_queued(&self) -> bool {
        matches!(self.progress, Progress::Queued(_))
    }

    /// Whether no live claim lies between the one with this sequence and this entry's. That is so for the claim that the
    /// store named as directly ahead, and for any later one, which must have been gone by then.
    pub(super) fn follows(&self, sequence: u64) -> bool {
        match self.progress {
            Progress::Queued(Some(Adjacent { ahead, own })) => ahead <= sequence && sequence < own,
            _ => false,
        }
    }
}

/// Entries in the order in which their claims were sent. A *run* is a stretch of entries whose calls are alike. Within
/// a run, calls can move from one claim to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Front<C, K> {
    pub(super) entries: VecDeque<Entry<C, K>>,
}

impl<C: Call, K: PartialEq> Front<C, K> {
    pub(super) fn new() -> Self {
        Self { entries: VecDeque::new() }
    }

    pub(super) fn index_of_claim(&self, claim: &K) -> Option<usize> {
        self.entries.iter().position(|entry| entry.claim == *claim)
    }

    pub(super) fn index_of_call(&self, number: u64) -> Option<usize> {
        self.entries.iter().position(|entry| entry.call.number() == number)
    }

    /// The index of the first entry of the run that `index` is in.
    pub(super) fn start_of_run(&self, index: usize) -> usize {
        let call = &self.entries[index].call;
        let alike_ahead = self.entries.range(..index).rev().take_while(|entry| entry.call.is_like(call));
        index - alike_ahead.count()
    }

    /// The index of the last entry of the run that `index` is in.
    pub(super) fn end_of_run(&self, index: usize) -> usize {
        let call = &self.entries[index].call;
        let alike_behind = self.entries.range(index + 1..).take_while(|entry| entry.call.is_like(call));
        index + alike_behind.count()
    }

    /// Moves the call at `from` to the claim at `to`. The calls in between each shift by one claim towards `from`, and
    /// so keep their order. The claims stay where they are.
    pub(super) fn move_call(&mut self, from: usize, to: usize) {
        let moved = self.entries[from].call.clone();
        let mut index = from;
        while index != to {
            let next = if to > index { index + 1 } else { index - 1 };
            self.entries[index].call = self.entries[next].call.clone();
            index = next;
        }
        self.entries[to].call = moved;
    }
}
