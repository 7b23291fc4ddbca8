//! What this client knows of its claims in the queues, between their acquire and their release.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::Mailbox;
use leasehold_core::backend::{Claim, ClaimId, Moment};

use crate::action::{Answer, Outcome};
use crate::connection::Listener;

#[derive(Debug)]
pub(crate) struct Claims {
    ttl: Duration,
    pub(crate) mailbox: Mailbox<Entry>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    claim: Arc<Claim>,
    /// When the last acknowledged acquire or renewal was sent.
    confirmed: Option<Moment>,
    /// The store has said that the next grant which it publishes must be confirmed.
    must_ask: bool,
}

impl Claims {
    pub(crate) fn new(ttl: Duration) -> Self {
        Self { ttl, mailbox: Mailbox::default() }
    }

    /// Call it before the acquire is sent, so that no grant is missed.
    pub(crate) fn enter(&self, claim: &Arc<Claim>) {
        self.mailbox.open(claim.id(), Entry { claim: claim.clone(), confirmed: None, must_ask: false });
    }

    pub(crate) fn placed(&self, claim: &Claim, sequence: u64, sent: Moment) {
        self.mailbox.placed(claim.id(), sequence);
        self.confirm(claim, sent);
    }

    fn confirm(&self, claim: &Claim, sent: Moment) {
        self.mailbox.with(claim.id(), |entry| entry.confirmed = entry.confirmed.max(Some(sent)));
        claim.confirm(sent, self.ttl);
    }

    /// Takes in the outcome of a renewal, which is also the slow re-check for a lost wake-up.
    /// Returns whether the claim exists.
    pub(crate) fn renewed(&self, claim: &Claim, outcome: Outcome) -> bool {
        // A claim whose release has begun is expected to be missing.
        let Some(sequence) = self.mailbox.sequence(claim.id()) else { return false };
        match outcome.answer {
            Answer::Present(found) if found == sequence => {
                self.confirm(claim, outcome.sent);
                self.mailbox.grant(claim.id(), sequence);
            }
            Answer::Blocked { number, .. } if number == sequence => self.confirm(claim, outcome.sent),
            // With another sequence it was removed, and put back by a late copy of its acquire.
            _ => {
                claim.mark_removed();
                return false;
            }
        }
        true
    }

    /// Whether a grant that was published can be taken without a request. It does not extend the lease.
    pub(crate) fn can_take_grant(&self, id: ClaimId, now: Moment) -> bool {
        let confirmed = self.mailbox.with(id, |entry| entry.confirmed.filter(|_| !entry.must_ask)).flatten();
        confirmed.is_some_and(|confirmed| now - confirmed < self.ttl / 2)
    }

    /// Tells a claim of its eviction, if it is this client's.
    pub(crate) fn evicted(&self, id: ClaimId) {
        if let Some(claim) = self.mailbox.with(id, |entry| entry.claim.clone()) {
            claim.mark_removed();
        }
    }
}

impl Listener for Claims {
    fn heard(&self, message: &str) {
        let Some((id, news)) = message.split_once(' ') else { return };
        let Ok(id) = id.parse() else { return };
        if news == "gone" {
            self.evicted(id);
        } else if news == "ask" {
            self.mailbox.with(id, |entry| entry.must_ask = true);
        } else if let Ok(sequence) = news.parse() {
            self.mailbox.grant(id, sequence);
        }
    }

    fn missed(&self) {
        self.mailbox.missed();
    }
}
