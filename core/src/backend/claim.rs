//! A place in a lock's queue, and the local deadline until which it certainly exists.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use uuid::Uuid;

use super::{Limit, Moment, Runtime};
use crate::telemetry::RouteMetrics;
use crate::{Error, Loss, Result};

/// A claim counts as lost this fraction of its TTL early, for clock drift and for stopping the work.
const MARGIN_DIVISOR: u32 = 10;

/// A claim's identity, unique among all clients for ever. As text it is 32 lower-case hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimId(u128);

impl ClaimId {
    /// A random id.
    #[doc(hidden)]
    pub fn random() -> Self {
        Self(Uuid::new_v4().as_u128())
    }

    /// Counts on from a random id, which spares a system call per claim.
    pub(crate) fn plus(self, count: u64) -> Self {
        Self(self.0.wrapping_add(count.into()))
    }
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Uuid::from_u128(self.0).simple().encode_lower(&mut Uuid::encode_buffer()))
    }
}

impl FromStr for ClaimId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id =
            Uuid::try_parse(text).map_err(|_| Error::invalid(format_args!("{text:?} is no claim id")))?;
        Ok(Self(id.as_u128()))
    }
}

/// This client's claim on a name. Its backend reports here what the store said of it.
pub struct Claim {
    id: ClaimId,
    name: Arc<str>,
    limit: Limit,
    waits: bool,
    details: String,
    runtime: Runtime,
    state: Mutex<State>,
    /// Signals a loss, and a deadline that is new or nearer.
    changed: Notify,
}

#[derive(Default)]
struct State {
    lease: Option<Lease>,
    max_hold: Option<Moment>,
    ahead: Option<u64>,
    given_up: bool,
    loss: Option<Loss>,
    /// Set while a guard holds the claim, so that its loss is reported once.
    witness: Option<Arc<RouteMetrics>>,
}

/// The store keeps a claim until at least `sent + ttl`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lease {
    pub(crate) sent: Moment,
    pub(crate) ttl: Duration,
}

impl Lease {
    pub(crate) fn end(self) -> Moment {
        self.sent + self.ttl
    }

    fn deadline(self) -> Moment {
        self.sent + (self.ttl - self.ttl / MARGIN_DIVISOR)
    }
}

impl State {
    fn deadline(&self) -> Option<(Moment, Loss)> {
        let expiry = self.lease?.deadline();
        Some(match self.max_hold {
            Some(cap) if cap <= expiry => (cap, Loss::MaxHold),
            _ => (expiry, Loss::Expired),
        })
    }
}

impl Claim {
    pub(crate) fn new(
        id: ClaimId,
        name: Arc<str>,
        limit: Limit,
        waits: bool,
        details: String,
        runtime: Runtime,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            name,
            limit,
            waits,
            details,
            runtime,
            state: Mutex::default(),
            changed: Notify::new(),
        })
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
        &self.details
    }

    /// Reports that the claim exists, and that the store keeps it until at least `sent + ttl`.
    ///
    /// `sent` is from before the request that started or extended the lease, and `ttl` is what the store
    /// granted. The drift margin is taken off here. A claim whose deadline has passed stays lost.
    pub fn confirm(&self, sent: Moment, ttl: Duration) {
        let lease = Lease { sent, ttl };
        let mut state = self.current();
        match state.lease {
            _ if state.loss.is_some() => {}
            Some(known) if known.deadline() >= lease.deadline() => {}
            Some(_) => state.lease = Some(lease),
            None => {
                state.lease = Some(lease);
                self.changed.notify_waiters();
            }
        }
    }

    /// Reports, during `acquire`, that the claim directly ahead of this one is this client's own exclusive claim
    /// with that sequence: the store has shown that no other lies between them.
    ///
    /// This claim is then granted as soon as that one's guard ends, with no call of `wait`, and while its release is
    /// still on its way.
    pub fn follows(&self, sequence: u64) {
        self.state.lock().ahead = Some(sequence);
    }

    /// Whether a call still wants the claim. If not, an `acquire` that has sent nothing yet should send nothing.
    pub fn is_wanted(&self) -> bool {
        !self.state.lock().given_up
    }

    pub(crate) fn give_up(&self) {
        self.state.lock().given_up = true;
    }

    /// Reports that the store no longer has the claim.
    pub fn mark_removed(&self) {
        self.lose(Loss::Removed);
    }

    /// Why the claim no longer counts, if it does not.
    pub fn loss(&self) -> Option<Loss> {
        self.current().loss
    }

    pub(crate) fn lose(&self, loss: Loss) {
        self.latch(&mut self.current(), loss);
    }

    pub(crate) fn lease(&self) -> Option<Lease> {
        self.state.lock().lease
    }

    /// How long the claim counts without another renewal.
    pub(crate) fn valid_for(&self) -> Duration {
        let state = self.current();
        match state.deadline() {
            Some((deadline, _)) if state.loss.is_none() => deadline - self.runtime.now(),
            _ => Duration::ZERO,
        }
    }

    /// Ends the claim at `cap` at the latest.
    pub(crate) fn cap(&self, cap: Moment) {
        self.state.lock().max_hold = Some(cap);
        self.changed.notify_waiters();
    }

    pub(crate) fn set_witness(&self, witness: Option<Arc<RouteMetrics>>) {
        self.state.lock().witness = witness;
    }

    pub(crate) async fn lost(&self) -> Loss {
        loop {
            let changed = self.changed.notified();
            let deadline = match &*self.current() {
                State { loss: Some(loss), .. } => return *loss,
                state => state.deadline().map(|(deadline, _)| deadline),
            };
            tokio::select! {
                biased;
                () = changed => {}
                () = self.runtime.reach(deadline) => {}
            }
        }
    }

    /// The state, with a passed deadline made final. The clock is read under the lock, so no renewal can
    /// slip in between a reader that saw the deadline pass and the latch.
    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if let Some((deadline, loss)) = state.deadline()
            && self.runtime.now() >= deadline
        {
            self.latch(&mut state, loss);
        }
        state
    }

    fn latch(&self, state: &mut State, loss: Loss) {
        if state.loss.is_none() {
            state.loss = Some(loss);
            self.changed.notify_waiters();
            if let Some(witness) = state.witness.take() {
                witness.lost(&self.name, loss);
            }
        }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("id", &self.id).field("name", &self.name).finish_non_exhaustive()
    }
}
