//! A granted claim, and how any claim is taken out of the store.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;

use super::{Event, Store, Topic};
use crate::backend::LockBackend;
use crate::claim::life::{self, Order};
use crate::claim::{Claim, Details, Limit, millis};
use crate::health::{self, outage};
use crate::runtime::Moment;
use crate::scheduler::Priority;
use crate::{Error, Result, Token};

/// After a wait of this length, a listing would be noticeably wrong about how long a lock has been held.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// A hold that ends within this time is not worth a write for that.
const SHORT_HOLD: Duration = Duration::from_millis(100);

/// A granted claim, which is released when this is dropped.
pub(crate) struct HeldClaim {
    pub(crate) store: Arc<Store>,
    pub(crate) claim: Arc<Claim>,
    taker: u64,
}

impl HeldClaim {
    pub(super) fn new(store: Arc<Store>, claim: Arc<Claim>, taker: u64) -> Self {
        Self { store, claim, taker }
    }

    /// Notes that work is about to run under the claim, unless the client is closing.
    pub(crate) fn begin_work(&self) -> Result<()> {
        self.claim.step(life::Event::Hold);
        let mut state = self.store.state.lock();
        self.store.dispatcher.ensure_open()?;
        state.track(&self.claim, &self.store.held);
        state.takers.insert(self.taker);
        Ok(())
    }

    pub(crate) fn token(&self) -> Result<Token> {
        let position = self.claim.position.get();
        position.map(|it| it.token).ok_or_else(|| Error::unavailable("a claim was granted without a token"))
    }

    /// How long before it was `granted` the claim was asked for, if that is worth telling the store.
    pub(crate) fn long_wait(&self, granted: Moment) -> Option<Duration> {
        let waited = granted - *self.claim.waits_since.get()?;
        (waited >= LONG_WAIT.min(self.store.policy.ttl / 8)).then_some(waited)
    }

    /// The work of telling the store of a [long wait](Self::long_wait), if there was one.
    pub(crate) fn amendment(&self, granted: Moment) -> Option<impl Future<Output = ()> + use<>> {
        let waited = self.long_wait(granted)?;
        let store = self.store.clone();
        let claim = self.claim.clone();
        Some(async move {
            store.runtime.sleep(SHORT_HOLD).await;
            let details = Details { waited: Some(millis(waited)), ..Details::read(claim.details()) }.text();
            let amend = |backend: Arc<dyn LockBackend>| {
                let claim = claim.clone();
                let details = details.clone();
                async move { backend.amend(&claim, &details).await }
            };
            // Only a listing is the worse for a failure.
            let _ = store.dispatcher.request(Topic::Held(claim.name()), amend).await;
        })
    }

    /// Lets go of the claim at once. Poll the release on the client's thread, and to its end. Its answer is `false` if
    /// the store no longer had the claim.
    pub(crate) fn release(self) -> impl Future<Output = Result<bool>> + Send + use<> {
        OptionFuture::from(self.store.let_go(&self.claim)).map(|answer| answer.unwrap_or(Ok(true)))
    }
}

impl Drop for HeldClaim {
    fn drop(&mut self) {
        // In a fork, the claim is the parent's.
        if self.store.runtime.is_inherited() {
            return;
        }
        self.store.state.lock().takers.remove(&self.taker);
        // After `release`, this finds nothing to do.
        if let Some(release) = self.store.let_go(&self.claim) {
            self.store.runtime.spawn(release);
        }
    }
}

impl Store {
    /// Releases a claim that was granted to a call which has ended.
    pub(super) fn release_in_background(self: &Arc<Self>, claim: &Arc<Claim>) {
        drop(HeldClaim::new(self.clone(), claim.clone(), 0));
    }

    /// Ends a granted claim whose work is over. Returns its release, if it needs one.
    fn let_go(self: &Arc<Self>, claim: &Arc<Claim>) -> Option<impl Future<Output = Result<bool>> + use<>> {
        if claim.step(life::Event::Leave) != Some(Order::Release) {
            return None;
        }
        let may_hand_over = claim.limit() == Limit::EXCLUSIVE && claim.loss().is_none();
        let mut state = self.state.lock();
        state.track(claim, &self.leaving);
        // With the sequence, the line can grant its next claim before the store has heard of this one's end. That
        // of a lost claim may be from before a loss of data, and be another claim's by now.
        let sequence = claim.position.get().filter(|_| may_hand_over).map(|it| it.sequence);
        let effects = self.step_line(&mut state, &claim.name, Event::Vacate(sequence));
        drop(state);
        self.apply_effects(effects, Error::closed);
        Some(self.clone().send_release(claim.clone(), true))
    }

    /// Releases a lost claim whose guard still exists, if that is its order. Work may still run under it, so only the
    /// store grants the next.
    pub(crate) fn free_lost(self: &Arc<Self>, claim: &Arc<Claim>, order: Option<Order>) {
        if order == Some(Order::Release) {
            self.state.lock().track(claim, &self.leaving);
            self.handle_event(&claim.name, Event::Vacate(None));
            self.runtime.spawn(self.clone().send_release(claim.clone(), false));
        }
    }

    /// Takes back a claim that was never granted.
    pub(super) fn withdraw(self: &Arc<Self>, claim: &Arc<Claim>) {
        self.state.lock().track(claim, &self.leaving);
        self.apply_order(claim, claim.step(life::Event::Leave));
    }

    /// Applies the order of a claim that was never granted, and may be on its way out.
    pub(super) fn apply_order(self: &Arc<Self>, claim: &Arc<Claim>, order: Option<Order>) {
        match order {
            Some(Order::Release) => drop(self.runtime.spawn(self.clone().send_release(claim.clone(), false))),
            Some(Order::Forget) => {
                self.state.lock().forget(claim);
                self.handle_event(&claim.name, Event::Left);
            }
            Some(Order::Acquire | Order::Renew) | None => {}
        }
    }

    /// Releases a claim, again and again for as long as that is of use. If the store `should_have_it` and does not,
    /// it has lost data.
    async fn send_release(self: Arc<Self>, claim: Arc<Claim>, should_have_it: bool) -> Result<bool> {
        let (answer, is_gone) = self.release_once(&claim).await;
        if should_have_it && matches!(answer, Ok(false)) && claim.is_valid() {
            claim.report_vanished();
        }
        self.handle_event(&claim.name, Event::Left);
        if is_gone { answer } else { Box::pin(self.repeat_release(&claim)).await }
    }

    async fn repeat_release(&self, claim: &Arc<Claim>) -> Result<bool> {
        let longest = self.policy.short_pause();
        let backoff = ExponentialBuilder::new().with_min_delay(longest / 8).with_max_delay(longest);
        let mut pauses = backoff.without_max_times().with_jitter().build();
        loop {
            self.runtime.sleep(pauses.next().unwrap_or(longest)).await;
            match self.release_once(claim).await {
                (Ok(false), _) => {
                    return Err(Error::unavailable(
                        "the lock is free, but the answer to its release was lost, so it is unknown whether the \
                         store still had it until then",
                    ));
                }
                (answer, true) => return answer,
                (_, false) => {}
            }
        }
    }

    /// Returns the store's answer, and whether nothing more is to be sent for the claim.
    async fn release_once(&self, claim: &Arc<Claim>) -> (Result<bool>, bool) {
        let dispatcher = &self.dispatcher;
        let partition = dispatcher.partition(claim.name());
        let permit = partition.permit(Priority::Release, None).await;
        let answer = dispatcher.bounded(async { dispatcher.backend()?.release(claim).await }).await;
        drop(permit);
        let failure = outage(&answer);
        let answered = failure.is_none();
        // A backend answers the release of a claim that it never sent without asking the store.
        if !answered || claim.life().lease().is_some() {
            partition.handle_event(health::Event::Upkeep(failure));
        }
        let is_gone = claim.step(life::Event::Released { answered }) != Some(Order::Release);
        if is_gone {
            self.state.lock().forget(claim);
        }
        (answer, is_gone)
    }
}
