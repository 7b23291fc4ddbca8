//! The acquire task: it gets one claim into the store and waits for its turn there, through outages and changes of
//! the record. What comes of it is an event for the claim's line.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::dispatcher::catch_panic;
use super::namespace::{Admitted, MOST_RECORD_CHANGES, keeps_changing};
use super::partition::Partition;
use super::permits::Permit;
use super::retries::Retries;
use super::waiter::Waiter;
use super::{Event, Store};
use crate::backend::{Placement, Record};
use crate::claim::life::{self, Order, Stored};
use crate::claim::{Claim, Details, Limit, Position};
use crate::health::{self, SpentRetries, outage};
use crate::ledger::Role;
use crate::line::Adjacent;
use crate::scheduler::Priority;
use crate::{Error, Result};

/// How many claims of one call may have expired by the time that their grants arrive.
const MOST_EXPIRED_GRANTS: u32 = 3;

/// How long a claim directly behind this client's own is left to be handed over, before the store is asked to tell.
const HAND_OVER: Duration = Duration::from_millis(10);

/// How often a server that had no connection to spare is asked again.
pub(crate) const FULL_SERVER_PAUSE: Duration = Duration::from_millis(250);

impl Store {
    pub(super) fn start_placing(self: &Arc<Self>, waiter: Arc<Waiter>, claim: Arc<Claim>) {
        let partition = self.dispatcher.partition(claim.name()).clone();
        self.runtime.spawn(AcquireTask { store: self.clone(), partition, waiter, claim }.run());
    }

    /// Notes that the store may have the claim from now on. Returns whether that was noted before.
    fn register(&self, claim: &Arc<Claim>) -> Result<bool> {
        let mut state = self.state.lock();
        self.dispatcher.ensure_open()?;
        let is_known = state.claims.contains_key(&claim.id());
        if !is_known {
            state.claims.insert(claim.id(), (claim.clone(), None));
        }
        Ok(is_known)
    }
}

struct AcquireTask {
    store: Arc<Store>,
    partition: Arc<Partition>,
    /// Whose terms the claim has. Its grant may go to another call with the same terms.
    waiter: Arc<Waiter>,
    claim: Arc<Claim>,
}

impl AcquireTask {
    async fn run(self) {
        let placing = async {
            let _permit = self.permit().await;
            // Boxed, so that the many tasks which only wait for a permit are small.
            Box::pin(self.place()).await
        };
        // The task stops if the claim is withdrawn. `settled` never resolves while an acquire is under way, so the claim's
        // release always follows its acquire.
        let placement = tokio::select! {
            biased;
            () = self.claim.settled() => return,
            placement = placing => placement,
        };
        let claim = self.claim.clone();
        match placement {
            Err(error) => self.fail(error),
            Ok(Placement::Granted(_)) if claim.is_valid() => self.report(Event::Granted(claim)),
            Ok(Placement::Granted(_)) => self.start_over(MOST_EXPIRED_GRANTS, || {
                Error::unavailable(
                    "its grants expire before they arrive; the ttl is too short for its latency",
                )
            }),
            Ok(Placement::Stale) => self.start_over(MOST_RECORD_CHANGES, keeps_changing),
            Ok(_) if !claim.waits() => self.report(Event::Refused(claim)),
            Ok(placement) => Box::pin(self.wait_for_turn(placement)).await,
        }
    }

    async fn permit(&self) -> Permit {
        let call = &self.waiter.call;
        let priority = Priority::Call { began: call.began, requests_left: call.requests_left };
        let deadline = call.wait.deadline();
        tokio::select! {
            biased;
            permit = self.partition.permits.permit(priority, deadline) => return permit,
            () = self.waiter.ended(), if deadline.is_some() => {}
        }
        // The line has passed the claim on to another call, which that deadline does not bind.
        self.partition.permits.permit(priority, None).await
    }

    /// Sends the claim until the store has answered or the retries are spent.
    async fn place(&self) -> Result<Placement> {
        let Self { store, partition, waiter, claim } = self;
        let mut retries = Retries::new(&store.policy, &store.runtime);
        let sent = retries.attempt_began;
        waiter.progress.lock().first_sent.get_or_insert(sent);
        if partition.health(|health| health.failure().is_some()) {
            let is_queued = self.is_queued();
            let shared = partition
                .health(|it| it.shared_failure(claim.name(), is_queued, waiter.call.began, sent).cloned());
            shared.map_or(Ok(()), Err)?;
        }
        let mut admitted = None;
        loop {
            let error = match self.attempt(&mut admitted).await {
                Ok(placement) => {
                    partition.permits.measured(sent);
                    return Ok(placement);
                }
                Err(error) if claim.is_wanted() => error,
                Err(error) => return Err(error),
            };
            if error.is_server_full() {
                retries.pause(FULL_SERVER_PAUSE).await;
                continue;
            }
            let is_queued = self.is_queued();
            if let Err(error) = retries.pause_after(error, is_queued).await {
                if error.is_unavailable() {
                    let queued_for = is_queued.then(|| claim.name.clone());
                    let spent = SpentRetries {
                        attempt_began: retries.attempt_began,
                        error: error.clone(),
                        queued_for,
                    };
                    partition.handle_event(health::Event::RetriesSpent(spent));
                }
                return Err(error);
            }
        }
    }

    /// Whether the call stands behind a holder that this client knows of.
    fn is_queued(&self) -> bool {
        let state = self.store.state.lock();
        state.lines.get(self.claim.name()).is_some_and(|line| line.was_held_since(self.waiter.arrived))
    }

    /// Every attempt is made under the record that admitted the first, since the claim's details are fixed by that.
    async fn attempt(&self, admitted: &mut Option<Admitted>) -> Result<Placement> {
        let Self { store, waiter, claim, .. } = self;
        let call = &waiter.call;
        let admitted = match admitted {
            Some(admitted) => admitted,
            None => admitted.insert(store.namespace.admit(&call.name, &call.scope, &call.role).await?),
        };
        // Copied to a box of its size, or each held lock would keep the string's spare capacity.
        claim.details.get_or_init(|| self.details(admitted).text().as_str().into());
        let mut placement = self.send(admitted.record()).await?;
        if let Placement::Granted(sequence) | Placement::Queued(sequence) = placement {
            match admitted.token(sequence)? {
                Some(token) => {
                    claim.position.get_or_init(|| Position { sequence, token });
                }
                None => placement = Placement::Stale,
            }
        }
        if placement == Placement::Stale {
            store.namespace.distrust(admitted);
        }
        Ok(placement)
    }

    fn details(&self, admitted: &Admitted) -> Details<'_> {
        let Self { store, waiter, claim, .. } = self;
        let call = &waiter.call;
        // A call that has waited inside the process shows that time too.
        let now = store.runtime.now();
        let since = if waiter.progress.lock().is_waiting { waiter.arrived } else { now };
        if since < now {
            claim.waits_since.get_or_init(|| since);
        }
        Details {
            label: call.label.as_deref().map(Into::into),
            moving: call.role.tag().map(Into::into),
            twin: if let Role::Target { twin, .. } = call.role { Some(twin) } else { None },
            base: admitted.base(),
            ..Details::own(&store.runtime, admitted.generation, now - since)
        }
    }

    /// One acquire, if the claim is still wanted.
    async fn send(&self, record: &Arc<Record>) -> Result<Placement> {
        let Self { store, claim, .. } = self;
        if claim.step(life::Event::Send) != Some(Order::Acquire) {
            return Err(Error::closed());
        }
        let (placement, stored) = match store.register(claim) {
            Ok(is_repeat) => self.exchange(record, is_repeat).await,
            Err(closed) => (Err(closed), Stored::AsBefore),
        };
        store.apply_order(claim, claim.step(life::Event::Answered(stored)));
        placement
    }

    /// Calls the backend. Returns its answer, and what that may have left in the store.
    async fn exchange(&self, record: &Arc<Record>, is_repeat: bool) -> (Result<Placement>, Stored) {
        let Self { store, partition, claim, .. } = self;
        let dispatcher = &store.dispatcher;
        let backend = match dispatcher.backend() {
            Ok(backend) => backend,
            Err(closed) => return (Err(closed), Stored::AsBefore),
        };
        // A repeat may put the claim in another place.
        claim.ahead.store(0, Relaxed);
        let placement = dispatcher.bounded(async { backend.acquire(claim, record).await }).await;
        store.watch_over(claim);
        // The backend may have failed it just because nobody wants it, which says nothing of the store.
        if placement.is_ok() || claim.is_wanted() {
            dispatcher.observe(partition, health::Event::Request(outage(&placement)));
        }
        // A call that is refused must leave nothing for its own next call to run into.
        let is_in_the_way = match placement {
            Ok(Placement::Busy) if !is_repeat => return (placement, Stored::AsBefore),
            // An attempt that went unanswered may have entered the store all the same.
            Ok(Placement::Busy) => true,
            Ok(Placement::Queued(_)) => !claim.waits(),
            _ => false,
        };
        let is_undone =
            is_in_the_way && dispatcher.bounded(async { backend.release(claim).await }).await.is_ok();
        (placement, if is_undone { Stored::No } else { Stored::Maybe })
    }

    /// Waits until a queued claim is granted, or a store without a queue is worth another try.
    async fn wait_for_turn(&self, placement: Placement) {
        let claim = &self.claim;
        let adjacent = match (placement, claim.ahead.load(Relaxed)) {
            (Placement::Queued(own), ahead @ 1..) => Some(Adjacent { ahead, own }),
            _ => None,
        };
        let is_queued = placement != Placement::Busy;
        self.waiter.progress.lock().void_claims = 0;
        claim.was_queued.store(is_queued, Relaxed);
        claim.waits_since.get_or_init(|| self.store.runtime.now());
        self.report(Event::Queued(claim.clone(), adjacent));
        let wait = async {
            if adjacent.is_some() && claim.limit() == Limit::EXCLUSIVE {
                self.store.runtime.sleep(HAND_OVER).await;
            }
            self.wait_in_store(is_queued).await
        };
        let waited = tokio::select! {
            biased;
            () = claim.settled() => return,
            waited = wait => waited,
            _ = claim.lost() => Ok(()),
        };
        match waited {
            Err(error) => self.fail(error),
            Ok(()) if is_queued && claim.is_valid() => self.report(Event::Granted(claim.clone())),
            // A store without a queue needs a new try, and a claim that was lost goes to the back of its queue.
            Ok(()) => self.report(Event::Void(claim.clone())),
        }
    }

    /// An outage ends a queued claim's wait only by outlasting its lease.
    async fn wait_in_store(&self, is_queued: bool) -> Result<()> {
        let Self { store, claim, .. } = self;
        while let Err(error) = catch_panic(store.dispatcher.backend()?.wait(claim)).await {
            if is_queued && !error.is_unavailable() {
                return Err(error);
            }
            // News of its removal would not arrive, so it must not be handed over: only the store may grant it now.
            self.report(Event::Queued(claim.clone(), None));
            store.renew_soon();
            store.runtime.sleep(store.policy.short_pause()).await;
            if !is_queued {
                break;
            }
        }
        Ok(())
    }

    /// Has the call get a new claim, unless this is the `most` that may be of no use.
    fn start_over(&self, most: u32, error: fn() -> Error) {
        let mut progress = self.waiter.progress.lock();
        progress.void_claims += 1;
        let may_go_on = progress.void_claims < most;
        drop(progress);
        if may_go_on { self.report(Event::Void(self.claim.clone())) } else { self.fail(error()) }
    }

    fn report(&self, event: Event) {
        self.store.handle_event(&self.claim.name, event);
    }

    fn fail(&self, error: Error) {
        let Self { store, claim, .. } = self;
        let effects = store.step_line(&mut store.state.lock(), &claim.name, Event::Failed(claim.clone()));
        store.apply_effects(effects, || error.clone());
    }
}
