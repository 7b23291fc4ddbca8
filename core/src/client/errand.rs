//! Gets one claim into the store and waits for its turn there, through outages and changes of the record. What comes
//! of it is told to its line.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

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

impl Store {
    /// Places a claim that has its turn. This must be polled to its end, which passes the turn on.
    pub(super) fn errand(self: &Arc<Self>, caller: Arc<Caller>, claim: Arc<Claim>) -> BoxFuture<'static, ()> {
        Errand { store: self.clone(), caller, claim }.run().boxed()
    }
}

struct Errand {
    store: Arc<Store>,
    /// Whose terms the claim has. Its grant may go to another call.
    caller: Arc<Caller>,
    claim: Arc<Claim>,
}

impl Errand {
    async fn run(self) {
        let Self { store, caller, claim } = &self;
        let admitted = store.runtime.now();
        caller.admitted.lock().get_or_insert(admitted);
        let placement = tokio::select! {
            biased;
            placement = self.place() => Some(placement),
            () = claim.settled() => None,
        };
        let now = store.runtime.now();
        let took = matches!(placement, Some(Ok(_))).then(|| now - admitted);
        store.pass_turn(store.partition(claim.name()).index, took);
        let Some(placement) = placement else { return };
        let _ = claim.waits_since.set(if matches!(placement, Ok(Placement::Granted(_))) {
            now
        } else {
            admitted
        });
        claim.was_queued.store(matches!(placement, Ok(Placement::Queued(_))), Relaxed);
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
                let adjacent = match (placement, self.claim.ahead.load(Relaxed)) {
                    (Placement::Queued(own), ahead @ 1..) => Some(Adjacent { ahead, own }),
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
        let (mut retries, mut admission) = (Retries::new(store), None);
        let failure = partition.given_up_since(caller.began, retries.attempt_began);
        if let Some(failure) = failure.filter(|it| it.queued.as_ref() == Some(&ask.name) || !is_queued()) {
            return Err(failure.error);
        }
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
                Err(error) if claim.is_wanted() => error,
                ended => return ended,
            };
            let queued = is_queued();
            if let Err(error) = retries.pause_after(error, queued).await {
                if error.is_unavailable() {
                    let (attempt_began, ended, queued) =
                        (retries.attempt_began, store.runtime.now(), queued.then(|| ask.name.clone()));
                    partition.health.lock().given_up =
                        Some(GivingUp { attempt_began, ended, error: error.clone(), queued });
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
        // A repeat may put the claim in another place.
        claim.ahead.store(0, Relaxed);
        let placement = store.backstopped(store.backend.acquire(claim, record)).await;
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
        let undone = in_the_way && store.backstopped(store.backend.release(claim)).await.is_ok();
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
                // News of its removal would not arrive, so only the store may grant it now.
                self.tell(Event::Queued(Ticket(claim.clone()), None));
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
