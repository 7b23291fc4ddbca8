//! Gets one claim into the store and waits for its turn there, through outages and changes of the record. What comes
//! of it is told to its line.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::caller::{Caller, Ticket};
use super::partition::GivingUp;
use super::record::{CHANGES, keeps_changing};
use super::remote::{Retries, contained};
use super::{Store, closed};
use crate::backend::{Placement, Record};
use crate::claim::life::{self, Order, Trace};
use crate::claim::{Claim, Limit};
use crate::line::{Adjacent, Event};
use crate::{Error, Result, Token};

/// How many claims of one call may already be lost when the store's answer arrives.
const STILLBORN: u32 = 3;

/// How long a claim directly behind this client's own is left to be handed over, before the store is asked to tell.
const HAND_OVER: Duration = Duration::from_millis(10);

/// A claim that was not let through, and is still wanted this long after its call's wait limit, has passed to another.
const OVERSTAY: Duration = Duration::from_millis(250);

impl Store {
    /// The first half may be polled by the calling task, so that a backlog costs the client's thread nothing.
    pub(super) async fn pursue(self: Arc<Self>, caller: Arc<Caller>, claim: Arc<Claim>) {
        let (runtime, deadline) = (&self.runtime, caller.ask.patience.deadline());
        let admission = async {
            let turn = self.partition(claim.name()).admit(runtime, caller.began, deadline).await;
            if turn.is_none() {
                runtime.reach(deadline.map(|deadline| deadline.max(runtime.now()) + OVERSTAY)).await;
            }
            turn
        };
        let turn = tokio::select! {
            biased;
            turn = admission => turn,
            () = claim.settled() => return,
        };
        let Some(turn) = turn else { return self.tell(&claim.name, Event::Void(Ticket(claim.clone()))) };
        caller.admitted.lock().get_or_insert(self.runtime.now());
        let (runtime, on_caller) = (self.runtime.clone(), self.schedule.on_caller);
        let errand = Errand { store: self, caller, claim };
        if on_caller { errand.run(turn).await } else { drop(runtime.spawn(errand.run(turn))) }
    }
}

struct Errand {
    store: Arc<Store>,
    /// Whose terms the claim has. Its grant may go to another call.
    caller: Arc<Caller>,
    claim: Arc<Claim>,
}

impl Errand {
    async fn run(self, turn: OwnedSemaphorePermit) {
        let placement = tokio::select! {
            biased;
            placement = self.place() => placement,
            () = self.claim.settled() => return,
        };
        drop(turn);
        let ticket = Ticket(self.claim.clone());
        match placement {
            Err(error) => self.fail(error),
            Ok(Placement::Granted(_)) if !self.claim.valid_for().is_zero() => {
                self.tell(Event::Granted(ticket))
            }
            Ok(Placement::Granted(_)) => self.start_over(STILLBORN, || {
                Error::unavailable(
                    "its grants expire before they arrive; the ttl is too short for its latency",
                )
            }),
            Ok(Placement::Stale) => self.start_over(CHANGES, keeps_changing),
            Ok(_) if !self.claim.waits() => self.tell(Event::Refused(ticket)),
            Ok(placement) => {
                let adjacent = match (placement, self.claim.ahead.get()) {
                    (Placement::Queued(own), Some(&ahead)) => Some(Adjacent { ahead, own }),
                    _ => None,
                };
                self.tell(Event::Queued(ticket, adjacent));
                let patient = adjacent.is_some() && self.claim.limit() == Limit::EXCLUSIVE;
                self.store.runtime.clone().spawn(self.watch(placement, patient));
            }
        }
    }

    async fn place(&self) -> Result<Placement> {
        let Self { store, caller, claim } = self;
        let (ask, partition) = (&caller.ask, store.partition(claim.name()));
        let is_queued =
            || store.state.lock().lines.get(&ask.name).is_some_and(|it| it.was_held_since(caller.began));
        // Otherwise each call of a backlog would spend its own retries in turn.
        if let Some(failure) = partition.given_up_since(caller.began).filter(|it| it.queued || !is_queued()) {
            return Err(failure.error);
        }
        let (mut retries, admitted) = (Retries::new(store), store.runtime.now());
        let mut admission = None;
        loop {
            let attempt = async {
                let (known, generation) = match &admission {
                    Some(admission) => admission,
                    None => admission.insert(store.admission(&ask.name, &ask.scope, &ask.role).await?),
                };
                claim.details.get_or_init(|| ask.details(*generation).text().into());
                let placement = self.send(&known.record).await?;
                match placement {
                    Placement::Granted(sequence) | Placement::Queued(sequence) => {
                        let _ = claim.token.set(Token::new(*generation, sequence)?);
                    }
                    Placement::Stale => store.distrust(known),
                    Placement::Busy => {}
                }
                Ok(placement)
            };
            let error = match attempt.await {
                Ok(placement) => {
                    partition.note_latency(store.runtime.now() - admitted);
                    return Ok(placement);
                }
                Err(error) => error,
            };
            let queued = is_queued();
            if let Err(error) = retries.pause_after(error, queued).await {
                if error.is_unavailable() {
                    let failure =
                        GivingUp { attempt_began: retries.attempt_began, error: error.clone(), queued };
                    partition.health.lock().given_up = Some(failure);
                }
                return Err(error);
            }
        }
    }

    /// One acquire. Once sent it is seen through, so that the release cannot overtake it.
    async fn send(&self, record: &Arc<Record>) -> Result<Placement> {
        let Self { store, claim, .. } = self;
        if claim.step(life::Event::Send) != Some(Order::Acquire) {
            return Err(closed());
        }
        let (placement, trace) = match store.register(claim) {
            Ok(repeated) => self.exchange(record, repeated).await,
            Err(closed) => (Err(closed), Trace::NoneNew),
        };
        store.obey(claim, claim.step(life::Event::Answered(trace)));
        placement
    }

    async fn exchange(&self, record: &Arc<Record>, repeated: bool) -> (Result<Placement>, Trace) {
        let Self { store, claim, .. } = self;
        let placement = store.bounded(store.backend.acquire(claim, record)).await;
        store.watch_over(claim);
        // The backend may have failed it just because nobody wants it, which says nothing of the store.
        if placement.is_ok() || claim.is_wanted() {
            store.observe(store.partition(claim.name()), &placement);
        }
        let in_the_way = match placement {
            Ok(Placement::Busy) if !repeated => return (placement, Trace::NoneNew),
            // An attempt that went unanswered may have entered the store all the same.
            Ok(Placement::Busy) => true,
            Ok(Placement::Queued(_)) => !claim.waits(),
            _ => false,
        };
        let undone = in_the_way && store.bounded(store.backend.release(claim)).await.is_ok();
        (placement, if undone { Trace::None } else { Trace::Possible })
    }

    async fn watch(self, placement: Placement, patient: bool) {
        let Self { store, claim, .. } = &self;
        let wait = async {
            if patient {
                store.runtime.sleep(HAND_OVER).await;
            }
            // An outage ends the wait only by outlasting the claim's lease.
            while let Err(error) = contained(store.backend.wait(claim)).await {
                if !error.is_unavailable() && placement != Placement::Busy {
                    return Err(error);
                }
                store.renew_soon();
                store.runtime.sleep(store.policy.short_pause()).await;
                if placement == Placement::Busy {
                    break;
                }
            }
            Ok(())
        };
        let waited = tokio::select! {
            biased;
            () = claim.settled() => return,
            waited = wait => waited,
            _ = claim.lost() => Ok(()),
        };
        let ticket = Ticket(claim.clone());
        match waited {
            Err(error) => self.fail(error),
            Ok(()) if placement != Placement::Busy && !claim.valid_for().is_zero() => {
                self.tell(Event::Granted(ticket))
            }
            // A store without a queue needs a new try, and a claim that was lost goes to the back of its queue.
            Ok(()) => self.tell(Event::Void(ticket)),
        }
    }

    fn start_over(&self, most: u32, error: fn() -> Error) {
        if self.caller.setbacks.fetch_add(1, Relaxed) + 1 < most {
            self.tell(Event::Void(Ticket(self.claim.clone())));
        } else {
            self.fail(error());
        }
    }

    fn tell(&self, event: Event<Arc<Caller>, Ticket>) {
        self.store.tell(&self.claim.name, event);
    }

    fn fail(&self, error: Error) {
        let Self { store, claim, .. } = self;
        let effects = store.state.lock().step(store, &claim.name, Event::Failed(Ticket(claim.clone())));
        store.perform(effects, || error.clone());
    }
}

impl Store {
    /// Notes that the store may have the claim from now on. Returns whether that was noted before.
    fn register(&self, claim: &Arc<Claim>) -> Result<bool> {
        let mut state = self.state.lock();
        state.ensure_open()?;
        let count = state.claims.len();
        state.claims.entry(claim.id()).or_insert_with(|| (claim.clone(), None));
        Ok(state.claims.len() == count)
    }
}
