//! Ownership of a granted claim. However its owner ends, the claim is taken out of the store.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;

use super::{Phase, Store, Topic, closed};
use crate::backend::LockBackend;
use crate::claim::life::{self, Order};
use crate::claim::{Claim, Details, Limit, millis};
use crate::line::Event;
use crate::{Error, Result, Token};

/// After a wait of this length, a listing would be noticeably wrong about how long a lock has been held.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// A hold that ends within this time is not worth a write for that.
const SHORT_HOLD: Duration = Duration::from_millis(100);

/// A granted claim, which is released when this is dropped.
pub(crate) struct Stake {
    pub(crate) store: Arc<Store>,
    pub(crate) claim: Arc<Claim>,
}

impl Stake {
    pub(super) fn new(store: Arc<Store>, claim: Arc<Claim>) -> Self {
        Self { store, claim }
    }

    /// Notes that work is about to run under the claim, unless the client is closing.
    pub(crate) fn hold(&self) -> Result<()> {
        self.claim.step(life::Event::Hold);
        let mut state = self.store.state.lock();
        state.ensure_open()?;
        state.track(&self.claim, &self.store.guards);
        Ok(())
    }

    /// Has the store say when the claim was granted, if that was long after it was made and it is held for a while.
    pub(crate) fn amendment(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (store, claim) = (&self.store, &self.claim);
        let waited = store.runtime.now() - *claim.waits_since.get()?;
        (waited >= LONG_WAIT.min(store.policy.ttl / 8)).then(|| {
            let (store, claim) = (store.clone(), claim.clone());
            async move {
                store.runtime.sleep(SHORT_HOLD).await;
                let details =
                    Details { waited: Some(millis(waited)), ..Details::read(claim.details()) }.text();
                let amend = |backend: Arc<dyn LockBackend>| {
                    let (claim, details) = (claim.clone(), details.clone());
                    async move { backend.amend(&claim, &details).await }
                };
                // Only a listing is the worse for a failure.
                let _ = store.ask(Topic::Held(claim.name()), amend).await;
            }
        })
    }

    pub(crate) fn token(&self) -> Result<Token> {
        self.claim
            .token
            .get()
            .copied()
            .ok_or_else(|| Error::unavailable("a claim was granted without a token"))
    }

    /// Releases the claim, and returns `false` if the store no longer had it. The release goes on in the
    /// background if this fails or is cancelled.
    pub(crate) async fn release(self) -> Result<bool> {
        let Self { store, claim } = &self;
        let Some(departure) = store.vacate(claim, claim.step(life::Event::Leave), true) else {
            return Ok(true);
        };
        let departure = store.runtime.spawn(departure).map(|ended| ended.map_err(Error::unavailable)?);
        let answer = store.runtime.timeout(store.policy.request_timeout.saturating_mul(2), departure).await;
        answer.map_err(|error| error.in_store(&store.name))
    }
}

impl Drop for Stake {
    fn drop(&mut self) {
        if let Some(departure) = self.store.vacate(&self.claim, self.claim.step(life::Event::Leave), true) {
            self.store.runtime.spawn(departure);
        }
    }
}

impl Store {
    /// Takes the order of a lost claim whose guard still exists.
    pub(crate) fn free(self: &Arc<Self>, claim: &Arc<Claim>, order: Option<Order>) {
        if let Some(departure) = self.vacate(claim, order, false) {
            self.runtime.spawn(departure);
        }
    }

    /// Lets go of a granted claim, if that is its order, and returns its release. Only if its work is `over` may
    /// the next call be granted without a word from the store.
    fn vacate(
        self: &Arc<Self>,
        claim: &Arc<Claim>,
        order: Option<Order>,
        over: bool,
    ) -> Option<impl Future<Output = Result<bool>> + use<>> {
        order.filter(|order| *order == Order::Release)?;
        let cleared = claim.token.get().filter(|_| over && claim.limit() == Limit::EXCLUSIVE);
        let mut state = self.state.lock();
        state.track(claim, &self.departures);
        let effects = state.step(self, &claim.name, Event::Vacate(cleared.map(|token| token.sequence())));
        drop(state);
        self.perform(effects, closed);
        Some(self.clone().depart(claim.clone()))
    }

    /// Releases a claim, for as long as that is of use.
    pub(super) async fn depart(self: Arc<Self>, claim: Arc<Claim>) -> Result<bool> {
        let (partition, mut pauses) = (self.partition(claim.name()), None);
        loop {
            let turn = partition.releases.acquire().await;
            let answer = match self.ensure_before(Phase::Closed) {
                Ok(()) => self.backstopped(self.backend.release(&claim)).await,
                Err(closed) => Err(closed),
            };
            drop(turn);
            partition.note_upkeep(&answer);
            let answered = !answer.as_ref().is_err_and(Error::is_unavailable);
            let gone = claim.step(life::Event::Released { answered }) != Some(Order::Release);
            match (&pauses, gone) {
                (None, _) => self.left(&claim, gone),
                (Some(_), true) => self.state.lock().forget(&claim),
                (Some(_), false) => {}
            }
            match answer {
                Ok(false) if pauses.is_some() => {
                    return Err(Error::unavailable(
                        "the lock is free, but the answer to its release was lost, so it is unknown whether the \
                         store still had it until then",
                    ));
                }
                answer if gone => return answer,
                _ => {}
            }
            let longest = self.policy.short_pause();
            let backoff = ExponentialBuilder::new().with_min_delay(longest / 8).with_max_delay(longest);
            let pause =
                pauses.get_or_insert_with(|| backoff.without_max_times().with_jitter().build()).next();
            self.runtime.sleep(pause.unwrap_or(longest)).await;
        }
    }
}
