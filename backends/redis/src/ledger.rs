//! What this client knows of its claims in the queues, between their acquire and their release.

use std::collections::HashMap;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use leasehold_core::backend::{Claim, ClaimId, Moment};
use parking_lot::Mutex;

use crate::step::{Answer, Listener, Outcome};

#[derive(Debug)]
pub(crate) struct Ledger {
    ttl: Duration,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    claims: HashMap<ClaimId, Entry>,
    /// Counts the occasions on which a wake-up may have been lost.
    gaps: u64,
}

#[derive(Debug)]
struct Entry {
    /// A claim that is found with another sequence was removed, and put back by a late copy of its acquire.
    sequence: u64,
    /// The sequence of a grant that the waiter has not taken yet. It may come before the acquire's reply.
    granted: Option<u64>,
    /// When the last acknowledged acquire or renewal was sent.
    confirmed: Moment,
    /// When a claim ahead may expire, which Redis does not announce.
    due: Moment,
    /// The count of gaps before the waiter last asked the store.
    gaps: u64,
    waiter: Option<Waker>,
}

impl Entry {
    fn grant(&mut self, sequence: u64) -> Option<Waker> {
        self.granted = self.granted.max(Some(sequence));
        self.waiter.take()
    }
}

/// Why a waiter stops sleeping.
pub(crate) enum News {
    Granted {
        confirmed: Moment,
    },
    /// Only the store can tell whether it is granted.
    Doubt,
}

impl Ledger {
    pub(crate) fn new(ttl: Duration) -> Self {
        Self { ttl, state: Mutex::default() }
    }

    /// Call it before the acquire is sent, so that no grant is missed.
    pub(crate) fn enter(&self, id: ClaimId, now: Moment) {
        let mut state = self.state.lock();
        let entry =
            Entry { sequence: 0, granted: None, confirmed: now, due: now, gaps: state.gaps, waiter: None };
        state.claims.insert(id, entry);
    }

    pub(crate) fn placed(&self, claim: &Claim, sequence: u64, sent: Moment, due: Moment) {
        if let Some(entry) = self.state.lock().claims.get_mut(&claim.id()) {
            (entry.sequence, entry.confirmed, entry.due) = (sequence, sent, due);
        }
        // Last, because from here on a renewal compares the sequence.
        claim.confirm(sent, self.ttl);
    }

    /// Takes in the outcome of a renewal, which is also the slow re-check for a lost wake-up.
    /// Returns whether the claim exists.
    pub(crate) fn renewed(&self, claim: &Claim, outcome: Outcome) -> bool {
        let mut state = self.state.lock();
        // A claim whose release has begun is expected to be missing.
        let Some(entry) = state.claims.get_mut(&claim.id()) else { return false };
        let waiter = match outcome.answer {
            Answer::Present(sequence) if sequence == entry.sequence => entry.grant(sequence),
            Answer::Blocked { number, .. } if number == entry.sequence => None,
            _ => {
                drop(state);
                claim.mark_removed();
                return false;
            }
        };
        entry.confirmed = entry.confirmed.max(outcome.sent);
        drop(state);
        claim.confirm(outcome.sent, self.ttl);
        waiter.into_iter().for_each(Waker::wake);
        true
    }

    pub(crate) fn forget(&self, id: ClaimId) {
        let claims = &mut self.state.lock().claims;
        claims.remove(&id);
        if claims.capacity() > 1024.max(8 * claims.len()) {
            claims.shrink_to(2 * claims.len());
        }
    }

    pub(crate) fn due(&self, id: ClaimId) -> Option<Moment> {
        self.state.lock().claims.get(&id).map(|entry| entry.due)
    }

    pub(crate) fn poll_news(&self, id: ClaimId, context: &Context<'_>) -> Poll<News> {
        let State { claims, gaps } = &mut *self.state.lock();
        match claims.get_mut(&id) {
            Some(entry) if entry.granted == Some(entry.sequence) => {
                Poll::Ready(News::Granted { confirmed: entry.confirmed })
            }
            Some(entry) if entry.gaps == *gaps => {
                entry.waiter = Some(context.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(News::Doubt),
        }
    }

    /// Notes that the waiter is about to ask the store. It stays due until [`postpone`](Self::postpone), so
    /// that a question that fails is asked again.
    pub(crate) fn asking(&self, id: ClaimId, now: Moment) {
        let State { claims, gaps } = &mut *self.state.lock();
        if let Some(entry) = claims.get_mut(&id) {
            (entry.granted, entry.gaps, entry.due) = (None, *gaps, now);
        }
    }

    pub(crate) fn postpone(&self, id: ClaimId, due: Moment) {
        if let Some(entry) = self.state.lock().claims.get_mut(&id) {
            entry.due = due;
        }
    }
}

impl Listener for Ledger {
    fn heard(&self, message: &str) {
        let grant =
            message.split_once(' ').and_then(|(id, sequence)| id.parse().ok().zip(sequence.parse().ok()));
        let waiter = grant.and_then(|(id, sequence)| self.state.lock().claims.get_mut(&id)?.grant(sequence));
        waiter.into_iter().for_each(Waker::wake);
    }

    fn subscription_changed(&self) {
        let mut state = self.state.lock();
        state.gaps += 1;
        let waiters: Vec<_> = state.claims.values_mut().filter_map(|entry| entry.waiter.take()).collect();
        drop(state);
        waiters.into_iter().for_each(Waker::wake);
    }

    fn reply_lost(&self) {
        self.subscription_changed();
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
