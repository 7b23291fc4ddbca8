//! A place in a lock's queue. [`Life`] decides what becomes of it, and [`Claim`] is that behind a lock.

mod details;
mod id;
pub(crate) mod life;
mod limit;

use std::fmt;
use std::future::pending;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

#[cfg(feature = "schedule")]
pub(crate) use details::ScheduleNote;
pub(crate) use details::{Details, millis};
use futures_util::future::select_all;
pub use id::ClaimId;
use life::{Event, Lease, Life, Order, Stage};
pub use limit::{Limit, granted_count};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::runtime::{Moment, Runtime};
use crate::telemetry::RouteMetrics;
use crate::{Loss, Token};

/// This client's claim on a name. Its backend reports here what the store said of it.
pub struct Claim {
    id: ClaimId,
    pub(crate) name: Arc<str>,
    limit: Limit,
    waits: bool,
    /// From when its call has waited for others, if it has had to.
    pub(crate) waits_since: OnceLock<Moment>,
    /// Set if the store placed it behind another claim.
    pub(crate) was_queued: AtomicBool,
    /// Set before it is first sent.
    pub(crate) details: OnceLock<Box<str>>,
    /// Set when the store has placed it.
    pub(crate) position: OnceLock<Position>,
    /// What [`follows`](Self::follows) has said during the latest acquire, or 0.
    pub(crate) ahead: AtomicU64,
    /// Set on one of a guard's claims, so that its loss is reported once.
    pub(crate) reports_loss: AtomicBool,
    /// Set once the kit's batcher has let a request for it go.
    pub(crate) was_batched: AtomicBool,
    metrics: Arc<RouteMetrics>,
    life: Mutex<Life>,
    changed: Notify,
    vanished: watch::Sender<Vec<Vanished>>,
}

/// Where the store has put a claim.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(crate) sequence: u64,
    pub(crate) token: Token,
}

/// A claim that the store had promised to keep, and no longer has.
#[derive(Clone, Copy)]
pub(crate) struct Vanished {
    pub(crate) id: ClaimId,
    pub(crate) last_seen: Moment,
    pub(crate) noticed: Moment,
}

impl Claim {
    pub(crate) fn new(
        id: ClaimId,
        name: Arc<str>,
        limit: Limit,
        waits: bool,
        metrics: Arc<RouteMetrics>,
        vanished: watch::Sender<Vec<Vanished>>,
    ) -> Self {
        Self {
            id,
            name,
            limit,
            waits,
            waits_since: OnceLock::new(),
            was_queued: AtomicBool::new(false),
            details: OnceLock::new(),
            position: OnceLock::new(),
            ahead: AtomicU64::new(0),
            reports_loss: AtomicBool::new(false),
            was_batched: AtomicBool::new(false),
            metrics,
            life: Mutex::default(),
            changed: Notify::new(),
            vanished,
        }
    }

    /// Chosen before the first request, so that every step is safe to repeat.
    pub fn id(&self) -> ClaimId {
        self.id
    }

    /// The lock's name: any text of 1 to 512 bytes.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many holders this claim tolerates.
    pub fn limit(&self) -> Limit {
        self.limit
    }

    /// Whether the caller will wait if the lock is busy.
    pub fn waits(&self) -> bool {
        self.waits
    }

    /// One line of text about the claimant, to be stored with the claim and returned unchanged.
    pub fn details(&self) -> &str {
        self.details.get().map_or("", |details| details)
    }

    /// Whether a call still wants the claim. If not, an `acquire` that has sent nothing yet should send nothing.
    pub fn is_wanted(&self) -> bool {
        matches!(self.life().stage(), Stage::Wanted | Stage::Sending | Stage::Held)
    }

    /// Reports that the claim exists, and that the store keeps it until at least `sent + ttl`.
    ///
    /// `sent` is from before the request that started or extended the lease, and `ttl` is what the store
    /// granted. The drift margin is taken off here. A claim whose deadline has passed stays lost.
    pub fn confirm(&self, sent: Moment, ttl: Duration) {
        self.step(Event::Confirmed(Lease { sent, ttl }));
    }

    /// Reports, during `acquire`, that the claim directly ahead of this one is this client's own exclusive claim
    /// with that sequence: the store has shown that no other lies between them.
    ///
    /// This claim is then granted as soon as that one's guard ends, while its release is still on its way, and
    /// perhaps with no call of `wait`. The report is void if that `acquire` fails, or a `wait` does.
    pub fn follows(&self, sequence: u64) {
        self.ahead.store(sequence, Relaxed);
    }

    /// Reports that the store has shown that it no longer has the claim. While its lease runs, that is a sign of lost
    /// data, which pauses the namespace. So if in doubt, just do not [confirm](Self::confirm) it.
    pub fn mark_removed(&self) {
        let life = self.advance(Event::Look).0;
        // One that is being sent or released may be absent by this client's own doing.
        if life.loss().is_none() && matches!(life.stage(), Stage::Wanted | Stage::Held) {
            self.report_vanished();
        }
        self.step(Event::Lose(Loss::Removed));
    }

    pub(crate) fn report_vanished(&self) {
        if let Some(lease) = self.life().lease() {
            let vanished = Vanished { id: self.id, last_seen: lease.sent, noticed: self.runtime().now() };
            self.vanished.send_modify(|all| all.push(vanished));
        }
    }

    /// Why the claim no longer counts, if it does not.
    pub fn loss(&self) -> Option<Loss> {
        self.advance(Event::Look).0.loss()
    }

    /// Takes an event, and returns what the driver is to do.
    pub(crate) fn step(&self, event: Event) -> Option<Order> {
        self.advance(event).1
    }

    /// The same, with its life after that event.
    ///
    /// The clock is read under the lock, so no renewal can slip in between a reader that saw the deadline pass and
    /// the latch. The effects come after it.
    pub(crate) fn advance(&self, event: Event) -> (Life, Option<Order>) {
        let (life, effects) = {
            let mut life = self.life.lock();
            let effects = life.step(event, self.runtime().now());
            (*life, effects)
        };
        if effects.wake {
            self.changed.notify_waiters();
        }
        if let Some(loss) = effects.lost.filter(|_| self.reports_loss.load(Relaxed)) {
            self.metrics.lost(&self.name, loss);
        }
        (life, effects.order)
    }

    fn runtime(&self) -> &Runtime {
        &self.metrics.runtime
    }

    pub(crate) fn life(&self) -> Life {
        *self.life.lock()
    }

    /// How long the claim counts without another renewal.
    pub(crate) fn valid_for(&self) -> Duration {
        let life = self.advance(Event::Look).0;
        let deadline = life.deadline().filter(|_| life.loss().is_none());
        deadline.map_or(Duration::ZERO, |(deadline, _)| deadline - self.runtime().now())
    }

    /// Whether the store has confirmed it, and it is not lost.
    pub(crate) fn is_valid(&self) -> bool {
        let life = self.advance(Event::Look).0;
        life.lease().is_some() && life.loss().is_none()
    }

    pub(crate) async fn lost(&self) -> Loss {
        loop {
            let changed = self.changed.notified();
            let life = self.advance(Event::Look).0;
            if let Some(loss) = life.loss() {
                return loss;
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = self.runtime().sleep_until(life.deadline().map(|(deadline, _)| deadline)) => {}
            }
        }
    }

    /// Resolves once placing it, or waiting for its turn, is over.
    pub(crate) async fn settled(&self) {
        loop {
            let changed = self.changed.notified();
            if self.life().is_settled() {
                return;
            }
            changed.await;
        }
    }
}

/// Resolves when any of the claims is lost, or never.
pub(crate) async fn first_lost<'a>(claims: impl IntoIterator<Item = &'a Arc<Claim>>) -> Loss {
    let losses: Vec<_> = claims.into_iter().map(|claim| Box::pin(claim.lost())).collect();
    if losses.is_empty() { pending().await } else { select_all(losses).await.0 }
}

impl PartialEq for Claim {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("id", &self.id).field("name", &self.name).finish_non_exhaustive()
    }
}
