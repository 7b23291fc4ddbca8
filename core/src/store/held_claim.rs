//! A granted claim, and the ways in which any claim comes to be released.

use std::sync::Arc;
use std::time::Duration;

use super::{Event, LeavingClaim, Store, Taker, Topic};
use crate::backend::LockBackend;
use crate::claim::life::{self, Order};
use crate::claim::{Claim, Details, Limit, millis};
use crate::runtime::Moment;
use crate::{Error, Result, Token};

/// After a wait of this length, a listing would be noticeably wrong about how long a lock has been held.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// A hold that ends within this time is not worth a write for that.
const SHORT_HOLD: Duration = Duration::from_millis(100);

/// A granted claim, which is released when this is dropped.
pub(crate) struct HeldClaim {
    pub(crate) store: Arc<Store>,
    pub(crate) claim: Arc<Claim>,
    /// `None` once it has been let go.
    taker: Option<Taker>,
}

impl HeldClaim {
    pub(super) fn new(store: Arc<Store>, claim: Arc<Claim>, taker: Taker) -> Self {
        Self { store, claim, taker: Some(taker) }
    }

    /// Notes that work is about to run under the claim, unless the client is closing.
    pub(crate) fn begin_work(&self) -> Result<()> {
        self.claim.step(life::Event::Hold);
        let mut state = self.store.state.lock();
        self.store.dispatcher.ensure_open()?;
        state.track(&self.claim, &self.store.held);
        state.takers.extend(self.taker);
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

    /// Tells the line that the hold has ended. Returns the claim, unless it needs no release.
    pub(crate) fn let_go(&mut self) -> Option<LeavingClaim> {
        // Only the first call does anything, so the drop that follows it does not.
        let taker = self.taker.take()?;
        let Self { store, claim, .. } = self;
        let (life, order) = claim.advance(life::Event::Leave);
        let mut state = store.state.lock();
        state.takers.remove(&taker);
        if order != Some(Order::Release) {
            return None;
        }
        state.track(claim, &store.leaving);
        // With the sequence, the line can grant its next claim before the store has heard of this one's end. That
        // of a lost claim may be from before a loss of data, and be another claim's by now.
        let may_hand_over = claim.limit() == Limit::EXCLUSIVE && life.loss().is_none();
        let sequence = claim.position.get().filter(|_| may_hand_over).map(|it| it.sequence);
        let effects = store.step_line(&mut state, &claim.name, Event::ReleaseBegan(sequence));
        drop(state);
        store.apply_effects(effects, Error::closed);
        Some(LeavingClaim { store: store.clone(), claim: claim.clone(), should_be_stored: true })
    }
}

impl Drop for HeldClaim {
    fn drop(&mut self) {
        // In a fork, the claim is the parent's.
        if !self.store.runtime.is_inherited()
            && let Some(leaving) = self.let_go()
        {
            leaving.release_in_background();
        }
    }
}

impl Store {
    /// Releases a claim that was granted to a call which has ended.
    pub(super) fn release_in_background(self: &Arc<Self>, claim: &Arc<Claim>) {
        drop(HeldClaim::new(self.clone(), claim.clone(), Taker::MIN));
    }

    /// Releases a lost claim whose guard still exists, if that is its order. Work may still run under it, so only the
    /// store grants the next.
    pub(crate) fn free_lost(self: &Arc<Self>, claim: &Arc<Claim>, order: Option<Order>) {
        if order == Some(Order::Release) {
            self.state.lock().track(claim, &self.leaving);
            self.handle_event(&claim.name, Event::ReleaseBegan(None));
            self.leaving_claim(claim).release_in_background();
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
            Some(Order::Release) => self.leaving_claim(claim).release_in_background(),
            Some(Order::Forget) => {
                self.state.lock().forget(claim);
                self.handle_event(&claim.name, Event::ReleaseTried);
            }
            Some(Order::Acquire | Order::Renew) | None => {}
        }
    }

    fn leaving_claim(self: &Arc<Self>, claim: &Arc<Claim>) -> LeavingClaim {
        LeavingClaim { store: self.clone(), claim: claim.clone(), should_be_stored: false }
    }
}
