//! What this client knows of its claims in the queues, between their acquire and their release.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use leasehold_core::backend::kit::ClaimTable;
use leasehold_core::backend::{Claim, ClaimId, Moment};

use crate::batch::{Answer, Outcome};
use crate::connection::Listener;

#[derive(Debug)]
pub(crate) struct Claims {
    ttl: Duration,
    table: ClaimTable<Entry>,
}

#[derive(Debug)]
struct Entry {
    claim: Arc<Claim>,
    /// A claim that is found with another sequence was removed, and put back by a late copy of its acquire.
    sequence: u64,
    /// The sequence of a grant that the waiter has not taken yet. It may come before the acquire's reply.
    granted: Option<u64>,
    /// When the last acknowledged acquire or renewal was sent.
    confirmed: Moment,
    /// When a claim ahead may expire, which Redis does not announce.
    due: Moment,
    /// A wake-up may have been lost since the waiter last asked the store.
    doubted: bool,
    waiter: Option<Waker>,
}

impl Entry {
    fn grant(&mut self, sequence: u64) {
        self.granted = self.granted.max(Some(sequence));
        self.waiter.take().into_iter().for_each(Waker::wake);
    }
}

impl Claims {
    pub(crate) fn new(ttl: Duration) -> Self {
        Self { ttl, table: ClaimTable::default() }
    }

    /// Call it before the acquire is sent, so that no grant is missed.
    pub(crate) fn enter(&self, claim: &Arc<Claim>, now: Moment) {
        let entry = Entry {
            claim: claim.clone(),
            sequence: 0,
            granted: None,
            confirmed: now,
            due: now,
            doubted: false,
            waiter: None,
        };
        self.table.insert(claim.id(), entry);
    }

    pub(crate) fn placed(&self, claim: &Claim, sequence: u64, sent: Moment, due: Moment) {
        self.table.with(claim.id(), |it| (it.sequence, it.confirmed, it.due) = (sequence, sent, due));
        // Last, because from here on a renewal compares the sequence.
        claim.confirm(sent, self.ttl);
    }

    /// Takes in the outcome of a renewal, which is also the slow re-check for a lost wake-up.
    /// Returns whether the claim exists.
    pub(crate) fn renewed(&self, claim: &Claim, outcome: Outcome) -> bool {
        let exists = self.table.with(claim.id(), |entry| {
            matches!(outcome.answer, Answer::Present(number) | Answer::Blocked { number, .. } if number == entry.sequence)
        });
        match exists {
            Some(true) => claim.confirm(outcome.sent, self.ttl),
            Some(false) => claim.mark_removed(),
            // A claim whose release has begun is expected to be missing.
            None => {}
        }
        let note = |entry: &mut Entry| {
            entry.confirmed = entry.confirmed.max(outcome.sent);
            if let Answer::Present(sequence) = outcome.answer {
                entry.grant(sequence);
            }
        };
        exists == Some(true) && self.table.with(claim.id(), note).is_some()
    }

    /// Tells a claim of its eviction, if it is this client's.
    pub(crate) fn evicted(&self, id: ClaimId) {
        self.table.with(id, |entry| entry.claim.clone()).inspect(|claim| claim.mark_removed());
    }

    pub(crate) fn forget(&self, id: ClaimId) {
        self.table.remove(id);
    }

    pub(crate) fn is_doubted(&self, id: ClaimId) -> bool {
        self.table.with(id, |entry| entry.doubted).unwrap_or(true)
    }

    pub(crate) fn due(&self, id: ClaimId) -> Option<Moment> {
        self.table.with(id, |entry| entry.due)
    }

    /// Resolves to when a granted claim was last confirmed, or to `None` if only the store can tell of a grant.
    pub(crate) fn poll_grant(&self, id: ClaimId, context: &Context<'_>) -> Poll<Option<Moment>> {
        let poll = |entry: &mut Entry| match entry.granted == Some(entry.sequence) {
            true => Poll::Ready(Some(entry.confirmed)),
            false if entry.doubted => Poll::Ready(None),
            false => {
                entry.waiter = Some(context.waker().clone());
                Poll::Pending
            }
        };
        self.table.with(id, poll).unwrap_or(Poll::Ready(None))
    }

    /// Notes that the waiter is about to ask the store. It stays due until [`postpone`](Self::postpone), so
    /// that a question that fails is asked again.
    pub(crate) fn asking(&self, id: ClaimId, now: Moment) {
        self.table.with(id, |entry| (entry.granted, entry.doubted, entry.due) = (None, false, now));
    }

    pub(crate) fn postpone(&self, id: ClaimId, due: Moment) {
        self.table.with(id, |entry| entry.due = due);
    }
}

impl Listener for Claims {
    fn heard(&self, message: &str) {
        match message.split_once(' ').map(|(id, news)| (id.parse(), news, news.parse())) {
            Some((Ok(id), "gone", _)) => self.evicted(id),
            Some((Ok(id), _, Ok(sequence))) => drop(self.table.with(id, |entry| entry.grant(sequence))),
            _ => {}
        }
    }

    fn missed(&self) {
        self.table.retain(|_, entry| {
            entry.doubted = true;
            entry.waiter.take().into_iter().for_each(Waker::wake);
            true
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_lock_costs_little_even_in_a_table_that_has_just_doubled() {
        assert!(size_of::<(ClaimId, Entry)>() * 16 / 7 < 300);
    }
}
