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
//! A loss is no stage. It can come in any, is final, and leaves the claim in the store until its owner lets go.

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
    fn end(self) -> Moment {
        self.sent + self.ttl
    }

    fn deadline(self) -> Moment {
        self.sent + (self.ttl - self.ttl / MARGIN_DIVISOR)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    /// A call waits for it, and no acquire is under way.
    #[default]
    Wanted,
    /// An acquire is under way.
    Sending,
    /// Nobody wants it any more. Its release must not overtake the acquire that is still under way.
    Abandoned,
    /// Work may run under it.
    Held,
    /// A release is under way.
    Leaving { repeated: bool },
    /// Nothing more is sent for it.
    Gone,
}

/// What an acquire that has ended may have left in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Trace {
    /// The claim.
    Possible,
    /// Nothing, though an earlier acquire may have.
    NoneNew,
    /// Nothing: it was taken out again.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Event {
    /// Time has passed.
    Look,
    /// An acquire could be sent now.
    Send,
    /// It has ended.
    Answered(Trace),
    /// The store has acknowledged this lease.
    Confirmed(Lease),
    /// It is granted, and work is to run under it.
    Hold,
    /// It may be held no longer than this.
    Cap(Moment),
    Lose(Loss),
    /// A round of renewals begins.
    Review,
    /// Its call has given up, or its guard has ended.
    Leave,
    /// A release has ended, with the store's answer or without.
    Released {
        answered: bool,
    },
    /// The client's grace period is over.
    Close,
}

/// What the driver is to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    Acquire,
    Renew,
    Release,
    /// Nothing of it is left to release.
    Forget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Effects {
    pub(crate) order: Option<Order>,
    /// It was lost just now, under a guard.
    pub(crate) lost: Option<Loss>,
    /// It is lost or [settled](Life::is_settled), or its deadline is new or nearer.
    pub(crate) wake: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Life {
    stage: Stage,
    /// How many acquires may have put it in the store, counted up to 2.
    traces: u8,
    lease: Option<Lease>,
    cap: Option<Moment>,
    loss: Option<Loss>,
}

impl Life {
    pub(crate) fn step(&mut self, event: Event, now: Moment) -> Effects {
        let before = *self;
        // First, so that no renewal can revive a claim whose deadline has passed.
        if let Some((_, loss)) = self.deadline().filter(|(deadline, _)| now >= *deadline) {
            self.loss.get_or_insert(loss);
        }
        let order = self.apply(event, now);
        let lost = self.loss.filter(|_| before.loss.is_none());
        let nearer = self.cap != before.cap || before.lease.is_none() && self.lease.is_some();
        let wake = lost.is_some() || nearer || self.is_settled() != before.is_settled();
        Effects { order, lost: lost.filter(|_| before.stage == Stage::Held), wake }
    }

    fn apply(&mut self, event: Event, now: Moment) -> Option<Order> {
        use Stage::*;
        match (event, self.stage) {
            (Event::Send, Wanted) => {
                (self.stage, self.traces) = (Sending, (self.traces + 1).min(2));
                return Some(Order::Acquire);
            }
            (Event::Answered(trace), Sending | Abandoned) => {
                self.traces = match trace {
                    Trace::Possible => self.traces,
                    Trace::NoneNew => self.traces - 1,
                    Trace::None => 0,
                };
                if self.stage == Abandoned {
                    return self.depart();
                }
                self.stage = Wanted;
            }
            (Event::Confirmed(lease), _) if self.loss.is_none() => {
                self.lease = self.lease.filter(|known| known.deadline() >= lease.deadline()).or(Some(lease));
            }
            (Event::Hold, Wanted) => self.stage = Held,
            (Event::Cap(cap), Held) => self.cap = Some(cap),
            (Event::Lose(loss), _) => _ = self.loss.get_or_insert(loss),
            (Event::Review, Wanted | Sending | Held) if self.loss.is_none() => {
                return self.lease.map(|_| Order::Renew);
            }
            // Its work has had the rest of the lease to stop. On a shared lease the claim would stay for good.
            (Event::Review, Held) if self.lease.is_some_and(|lease| now >= lease.end()) => {
                return self.depart();
            }
            (Event::Leave, Sending) => self.stage = Abandoned,
            (Event::Leave, Wanted | Held) => return self.depart(),
            (Event::Released { answered }, Leaving { repeated }) => {
                // Once its lease has ended, the store drops the claim by itself.
                let again = !answered && self.lease.map_or(!repeated, |lease| now < lease.end());
                self.stage = if again { Leaving { repeated: true } } else { Gone };
                return Some(if again { Order::Release } else { Order::Forget });
            }
            // Work may still run under it, so it is neither renewed nor released.
            (Event::Close, Wanted | Held) => {
                self.stage = Gone;
                self.loss.get_or_insert(Loss::Closed);
            }
            _ => {}
        }
        None
    }

    fn depart(&mut self) -> Option<Order> {
        self.stage = if self.traces > 0 { Stage::Leaving { repeated: false } } else { Stage::Gone };
        Some(if self.traces > 0 { Order::Release } else { Order::Forget })
    }

    pub(crate) fn stage(&self) -> Stage {
        self.stage
    }

    /// Whether placing it, or waiting for its turn, is over.
    pub(crate) fn is_settled(&self) -> bool {
        !matches!(self.stage, Stage::Wanted | Stage::Sending | Stage::Abandoned)
    }

    pub(crate) fn lease(&self) -> Option<Lease> {
        self.lease
    }

    pub(crate) fn loss(&self) -> Option<Loss> {
        self.loss
    }

    /// When it is lost unless it is renewed, and how.
    pub(crate) fn deadline(&self) -> Option<(Moment, Loss)> {
        let expiry = self.lease?.deadline();
        Some(
            self.cap.filter(|cap| *cap <= expiry).map_or((expiry, Loss::Expired), |cap| (cap, Loss::MaxHold)),
        )
    }
}
