//! The model's store: one name's queue.

use crate::claim::{Limit, granted_count};

/// In the model's ticks.
pub(super) const TTL: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Verb {
    Acquire,
    /// What a backend's `wait` learns.
    Watch,
    Renew,
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Answer {
    Granted(u8),
    /// With the sequence of the claim directly ahead, if that is the same client's and exclusive.
    Queued(u8, Option<u8>),
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Entry {
    pub(super) claim: usize,
    pub(super) client: u8,
    pub(super) limit: Limit,
    pub(super) sequence: u8,
    pub(super) expires: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Queue {
    pub(super) entries: Vec<Entry>,
    last_sequence: u8,
}

impl Queue {
    /// With `skips`, it overlooks other clients' claims when it says who is directly ahead.
    pub(super) fn find(&self, claim: usize, skips: bool) -> Answer {
        let Some(at) = self.entries.iter().position(|entry| entry.claim == claim) else {
            return Answer::Absent;
        };
        let Entry { client, sequence, .. } = self.entries[at];
        if at < granted_count(self.entries.iter().map(|entry| entry.limit)) {
            return Answer::Granted(sequence);
        }
        let ahead = self.entries[..at].iter().rfind(|entry| !skips || entry.client == client);
        let own = ahead.filter(|entry| entry.client == client && entry.limit == Limit::EXCLUSIVE);
        Answer::Queued(sequence, own.map(|entry| entry.sequence))
    }

    /// `entry` is the claim as it would enter the queue, but for its sequence.
    pub(super) fn serve(&mut self, verb: Verb, entry: Entry, waits: bool, skips: bool) -> Answer {
        let is_new = verb == Verb::Acquire && self.find(entry.claim, skips) == Answer::Absent;
        if is_new {
            self.last_sequence += 1;
            self.entries.push(Entry { sequence: self.last_sequence, ..entry });
        }
        let answer = self.find(entry.claim, skips);
        if verb == Verb::Release || is_new && !waits && matches!(answer, Answer::Queued(..)) {
            self.entries.retain(|other| other.claim != entry.claim);
            return Answer::Absent;
        }
        let own = self.entries.iter_mut().filter(|other| other.claim == entry.claim && verb != Verb::Watch);
        own.for_each(|own| own.expires = entry.expires);
        answer
    }
}
