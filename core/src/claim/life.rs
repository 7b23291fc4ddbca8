//! The life of one claim, as a pure state machine: [`Life::step`] takes an event and the time, and gives effects.
//!
//! ```text
//!            Send              Answered            Hold
//!   Wanted ────────▶ Sending ───────────▶ Wanted ────────▶ Held
//!                       │ Leave              │ Leave         │ Leave
//!                       ▼        Answered    ▼               │           Released
//!                   Abandoned ───────────▶ Leaving ◀─────────┘   Leaving ─────────▶ Gone
//! ```
//!
//! A loss is not a stage. It can happen in any stage and is final. A lost claim is no longer renewed, but it stays in
//! the store until its owner lets go or its lease ends, because work may still be running under it.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::Loss;
use crate::runtime::Moment;

/// A claim counts as lost this fraction of its TTL early, for clock drift and for stopping the work.
const MARGIN_DIVISOR: u32 = 10;

/// The store keeps a claim until at least `sent + ttl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lease {
    pub(crate) sent: Moment,
    pub(crate) ttl: Duration,
}

impl Lease {
    /// The earliest time at which the store may drop the claim.
    fn end(self) -> Moment {
        self.sent + self.ttl
    }

    /// When the client stops counting on the claim.
    fn deadline(self) -> Moment {
        self.sent + (self.ttl - self.ttl / MARGIN_DIVISOR)
    }
}

/// How far a claim has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    /// A call waits for the claim, and no acquire is under way.
    #[default]
    Wanted,
    /// An acquire is under way.
    Sending,
    /// Nobody wants the claim any more, but an acquire is still under way, which the release must not overtake.
    Abandoned,
    /// Work may run under the claim.
    Held,
    /// A release is under way. It is `repeated` if an earlier one got no answer.
    Leaving { repeated: bool },
    /// Nothing more is sent for the claim.
    Gone,
}

/// Whether the store has the claim, after an acquire has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stored {
    /// The store may have the claim.
    Maybe,
    /// This acquire left nothing, though an earlier one may have.
    AsBefore,
    /// The store does not have the claim, because it was taken out again.
    No,
}

/// What can happen to a claim. An event that does not fit the claim's stage changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Event {
    /// Time has passed, so the deadline may have.
    Look,
    /// The driver is ready to send an acquire.
    Send,
    /// The acquire has ended, with an answer or without.
    Answered(Stored),
    /// The store has acknowledged this lease.
    Confirmed(Lease),
    /// The claim is granted, and work is to run under it.
    Hold,
    /// The claim may be held until this time and no longer, which is its `max_hold`.
    Cap(Moment),
    /// The claim no longer counts, for this reason.
    Lose(Loss),
    /// A round of renewals begins.
    Review,
    /// The claim's call has given up, or its guard has ended.
    Leave,
    /// A release has ended, with the store's answer or without.
    Released { answered: bool },
    /// The client is closing, and its grace period is over.
    Close,
}

/// What the driver is to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    Acquire,
    Renew,
    Release,
    /// Drop the claim from the client's books. Nothing of it is left to release.
    Forget,
}

/// What follows from one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Effects {
    pub(crate) order: Option<Order>,
    /// Set if the claim was held, and is lost as of this event. Each loss is so reported once.
    pub(crate) lost: Option<Loss>,
    /// Whoever watches the claim must look again: it is lost or [settled](Life::is_settled), or its deadline is new or
    /// nearer. A later deadline wakes nobody, as a watcher finds that when its timer fires.
    pub(crate) wake: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Life {
    stage: Stage,
    /// An acquire that has ended may have left the claim in the store, so it needs a release.
    may_be_stored: bool,
    /// The confirmed lease with the latest deadline.
    lease: Option<Lease>,
    /// When `max_hold` ends the hold.
    cap: Option<Moment>,
    loss: Option<Loss>,
}

impl Life {
    pub(crate) fn step(&mut self, event: Event, now: Moment) -> Effects {
        let before = *self;
        // The deadline is checked before the event, so that a late renewal cannot revive a claim that has expired.
        if let Some((deadline, loss)) = self.deadline()
            && now >= deadline
        {
            self.lose(loss);
        }
        let order = self.handle_event(event, now);

        let new_loss = if before.loss.is_none() { self.loss } else { None };
        let got_first_lease = before.lease.is_none() && self.lease.is_some();
        let got_cap = self.cap != before.cap;
        let got_settled = self.is_settled() && !before.is_settled();
        Effects {
            order,
            lost: if before.stage == Stage::Held { new_loss } else { None },
            wake: new_loss.is_some() || got_first_lease || got_cap || got_settled,
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        self.stage
    }

    /// Whether work may be running under it, lost or not.
    pub(crate) fn may_have_work(&self) -> bool {
        self.stage == Stage::Held
    }

    /// Whether placing the claim, and waiting for its turn, are over.
    pub(crate) fn is_settled(&self) -> bool {
        !matches!(self.stage, Stage::Wanted | Stage::Sending | Stage::Abandoned)
    }

    pub(crate) fn lease(&self) -> Option<Lease> {
        self.lease
    }

    pub(crate) fn loss(&self) -> Option<Loss> {
        self.loss
    }

    /// When the claim is lost unless it is renewed, and for what reason.
    pub(crate) fn deadline(&self) -> Option<(Moment, Loss)> {
        let expiry = self.lease?.deadline();
        match self.cap {
            Some(cap) if cap <= expiry => Some((cap, Loss::MaxHold)),
            _ => Some((expiry, Loss::Expired)),
        }
    }

    fn handle_event(&mut self, event: Event, now: Moment) -> Option<Order> {
        use Stage::{Abandoned, Gone, Held, Leaving, Sending, Wanted};
        match (event, self.stage) {
            (Event::Send, Wanted) => {
                self.stage = Sending;
                return Some(Order::Acquire);
            }
            (Event::Answered(stored), Sending) => {
                self.note_stored(stored);
                self.stage = Wanted;
            }
            (Event::Answered(stored), Abandoned) => {
                self.note_stored(stored);
                return Some(self.leave());
            }
            (Event::Confirmed(lease), _) => self.extend_lease(lease),
            (Event::Hold, Wanted) => self.stage = Held,
            (Event::Cap(cap), Held) => self.cap = Some(cap),
            (Event::Lose(loss), _) => self.lose(loss),
            (Event::Review, Wanted | Sending | Held) => return self.review(now),
            (Event::Leave, Sending) => self.stage = Abandoned,
            (Event::Leave, Wanted | Held) => return Some(self.leave()),
            (Event::Released { answered }, Leaving { repeated }) => {
                if !answered && self.is_worth_another_release(repeated, now) {
                    self.stage = Leaving { repeated: true };
                    return Some(Order::Release);
                }
                self.stage = Gone;
                return Some(Order::Forget);
            }
            // Work may still run under the claim, so it is left to expire and not released.
            (Event::Close, Wanted | Held) => {
                self.stage = Gone;
                self.lose(Loss::Closed);
            }
            _ => {}
        }
        None
    }

    /// Keeps the first reason.
    fn lose(&mut self, loss: Loss) {
        if self.loss.is_none() {
            self.loss = Some(loss);
        }
    }

    fn note_stored(&mut self, stored: Stored) {
        match stored {
            Stored::Maybe => self.may_be_stored = true,
            Stored::AsBefore => {}
            Stored::No => self.may_be_stored = false,
        }
    }

    /// Replies can arrive out of order, and an older one must not shorten the lease.
    fn extend_lease(&mut self, lease: Lease) {
        let is_later = self.lease.is_none_or(|known| lease.deadline() > known.deadline());
        if is_later && self.loss.is_none() {
            self.lease = Some(lease);
        }
    }

    /// Decides what a round of renewals does with the claim.
    fn review(&mut self, now: Moment) -> Option<Order> {
        let lease = self.lease?;
        if self.loss.is_none() {
            return Some(Order::Renew);
        }
        // The guard is lost but still exists, and its work has had the rest of the lease to stop. Where claims share
        // one lease, as on etcd, the renewals of the others would keep this one in the store for good.
        if self.stage == Stage::Held && now >= lease.end() {
            return Some(self.leave());
        }
        None
    }

    fn leave(&mut self) -> Order {
        if self.may_be_stored {
            self.stage = Stage::Leaving { repeated: false };
            Order::Release
        } else {
            self.stage = Stage::Gone;
            Order::Forget
        }
    }

    /// A release that got no answer is repeated until the lease ends, when the store drops the claim by itself. With
    /// no lease to go by, it is repeated once.
    fn is_worth_another_release(&self, repeated: bool, now: Moment) -> bool {
        match self.lease {
            Some(lease) => now < lease.end(),
            None => !repeated,
        }
    }
}
