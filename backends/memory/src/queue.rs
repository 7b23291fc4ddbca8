//! The claims on one name.

use std::collections::VecDeque;
use std::sync::Arc;

use leasehold_core::backend::{Claim, ClaimId, Limit, Moment, StoredClaim, granted_count};
use tokio::sync::Notify;

pub(crate) struct Entry {
    pub(crate) claim: Arc<Claim>,
    client: ClaimId,
    pub(crate) sequence: u64,
    /// On the store's clock.
    pub(crate) expires: Moment,
    /// In place of the claim's own details.
    pub(crate) amended: Option<String>,
    pub(crate) granted: bool,
    pub(crate) wake: Option<Arc<Notify>>,
}

#[derive(Default)]
pub(crate) struct Queue(VecDeque<Entry>);

impl Queue {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn find(&mut self, id: ClaimId) -> Option<&mut Entry> {
        self.0.iter_mut().find(|entry| entry.claim.id() == id)
    }

    /// The sequence of the claim directly ahead of this one, if that is `client`'s and exclusive.
    pub(crate) fn own_ahead(&self, id: ClaimId, client: ClaimId) -> Option<u64> {
        let ahead = self.0.get(self.0.iter().rposition(|entry| entry.claim.id() == id)?.checked_sub(1)?)?;
        (ahead.client == client && ahead.claim.limit() == Limit::EXCLUSIVE).then_some(ahead.sequence)
    }

    pub(crate) fn push(&mut self, claim: &Arc<Claim>, client: ClaimId, sequence: u64, expires: Moment) {
        self.0.push_back(Entry {
            claim: claim.clone(),
            client,
            sequence,
            expires,
            amended: None,
            granted: false,
            wake: None,
        });
        self.grant();
    }

    /// Removes the chosen claims, and returns whether there were any. Unless they are `released`, their owners
    /// learn of it before the next claim is granted.
    pub(crate) fn remove(&mut self, released: bool, chosen: impl Fn(&Entry) -> bool) -> bool {
        let before = self.0.len();
        self.0.retain(|entry| {
            let goes = chosen(entry);
            if goes && !released {
                entry.claim.mark_removed();
            }
            !goes
        });
        let removed = self.0.len() < before;
        if removed {
            self.grant();
        }
        removed
    }

    pub(crate) fn next_expiry(&self) -> Option<Moment> {
        self.0.iter().map(|entry| entry.expires).min()
    }

    pub(crate) fn stored(&self) -> Vec<StoredClaim> {
        let stored = |Entry { claim, sequence, amended, .. }: &Entry| {
            StoredClaim::new(
                claim.id(),
                claim.limit(),
                *sequence,
                amended.as_deref().unwrap_or(claim.details()).into(),
            )
        };
        self.0.iter().map(stored).collect()
    }

    fn grant(&mut self) {
        let holders = granted_count(self.0.iter().map(|entry| entry.claim.limit()));
        for entry in self.0.iter_mut().take(holders).rev().take_while(|entry| !entry.granted) {
            entry.granted = true;
            entry.wake.take().inspect(|wake| wake.notify_one());
        }
    }
}
