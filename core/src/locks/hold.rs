//! A granted lock, from its grant to its release. Its guards share it.

use std::future::pending;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join, join_all};
use tokio_util::task::AbortOnDropHandle;

use super::holdings::Holdings;
use crate::claim::life::Event;
use crate::claim::{Claim, first_lost};
use crate::client::{Stake, Store};
use crate::route::{Grant, Route, Stakes};
use crate::runtime::Moment;
use crate::{Client, Error, Loss, Mode, Result, Token};

/// How long a lock is held, counted from when its first guard is handed out.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) most: Option<Duration>,
    pub(super) least: Option<Duration>,
}

pub(crate) struct Hold {
    pub(super) name: Arc<str>,
    pub(super) token: Token,
    pub(super) mode: Mode,
    /// Empty once the release has begun. Ahead of `client`, whose drop waits for releases.
    pub(super) stakes: Stakes,
    pub(super) route: Arc<Route>,
    pub(super) since: Moment,
    pub(super) limits: Limits,
    /// When the limits began to count, and the task that minds them.
    armed: OnceLock<(Moment, Option<AbortOnDropHandle<()>>)>,
    owner: Option<Weak<Holdings<Self>>>,
    client: Client,
}

impl Hold {
    pub(super) fn new(
        client: &Client,
        route: &Arc<Route>,
        Grant { stakes, token }: Grant,
        mode: Mode,
        limits: Limits,
        owner: Option<Weak<Holdings<Self>>>,
    ) -> Result<Self> {
        stakes.iter().try_for_each(Stake::hold)?;
        let first = &stakes.first().ok_or_else(|| Error::invalid("a lock needs a claim"))?.claim;
        first.is_witness.store(true, Relaxed);
        route.metrics.hold_began();
        let (name, route, since) = (first.name.clone(), route.clone(), client.runtime().now());
        Ok(Self {
            name,
            token,
            mode,
            stakes,
            route,
            since,
            limits,
            armed: OnceLock::new(),
            owner,
            client: client.clone(),
        })
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.stakes.iter().map(|stake| &stake.claim)
    }

    pub(super) fn loss(&self) -> Option<Loss> {
        self.claims().find_map(|claim| claim.loss())
    }

    /// Starts the clocks of its limits, when the first caller has every lock that it asked for.
    pub(super) fn arm(&self) {
        self.armed.get_or_init(|| {
            let (runtime, warn_after) = (self.client.runtime(), self.route.store.policy.warn_after_hold);
            let now = runtime.now();
            if let Some(most) = self.limits.most {
                self.claims().for_each(|claim| _ = claim.step(Event::Cap(now + most)));
            }
            let amendment = self.stakes.first().and_then(Stake::amendment);
            let minded = self.limits.most.is_some() || warn_after.is_some() || self.stakes.len() > 1;
            let minder = (minded || amendment.is_some()).then(|| {
                let parts =
                    self.stakes.iter().map(|stake| (stake.store.clone(), stake.claim.clone())).collect();
                let minder = mind(parts, self.name.clone(), self.route.clone(), warn_after);
                AbortOnDropHandle::new(runtime.spawn(join(minder, OptionFuture::from(amendment)).map(drop)))
            });
            (now, minder)
        });
    }

    /// Resolves when the minimum hold is over, if there is one and it is not yet.
    fn minimum(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (end, runtime) = (self.armed.get()?.0 + self.limits.least?, self.client.runtime().clone());
        let left = end - runtime.now();
        let claims: Vec<_> = self.claims().cloned().collect();
        let lost = async move { _ = first_lost(&claims).await };
        (!left.is_zero() && !self.stakes.is_empty())
            .then_some(async move { runtime.within(left, lost).await })
    }

    /// Why the last renewal in one of its stores failed, if it did.
    pub(super) fn renewal_error(&self) -> Option<Error> {
        self.stakes.iter().find_map(|stake| stake.store.renewal_error())
    }

    pub(super) fn error(&self, loss: Loss) -> Error {
        let stake = self.stakes.iter().find(|stake| stake.claim.loss().is_some());
        loss_error(stake.map_or(&self.route.store, |stake| &stake.store), &self.name, loss)
    }

    pub(super) fn error_of(&self) -> impl FnOnce(Loss) -> Error + use<> {
        let (store, name) = (self.route.store.clone(), self.name.clone());
        move |loss| loss_error(&store, &name, loss)
    }

    pub(super) async fn release(mut self) -> Result<()> {
        // Work was over by now, so a loss during the minimum hold is not its loss.
        if let Some(loss) = self.loss() {
            return Err(self.error(loss));
        }
        if let Some(minimum) = self.minimum() {
            Box::pin(minimum).await;
        }
        let existed = match self.end().into_inner() {
            Ok([only]) => only.release().await,
            Err(several) => {
                let answers = join_all(several.into_iter().map(Stake::release)).await;
                // A removal is the most telling, and then an error.
                let was_removed = answers.iter().any(|answer| matches!(answer, Ok(false)));
                answers.into_iter().find(|answer| answer.is_err() && !was_removed).unwrap_or(Ok(!was_removed))
            }
        };
        if !existed.map_err(|error| error.of_lock(&self.name).after_work())? {
            self.route.metrics.lost(&self.name, Loss::Removed);
            return Err(self.error(Loss::Removed));
        }
        Ok(())
    }

    fn end(&mut self) -> Stakes {
        if !self.stakes.is_empty() {
            self.armed.take();
            self.route.metrics.hold_ended(self.client.runtime().now() - self.since);
            self.owner.as_ref().and_then(Weak::upgrade).inspect(|holdings| holdings.forget(&self.name));
        }
        std::mem::take(&mut self.stakes)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let (Some(minimum), stakes) = (self.minimum(), self.end()) {
            // No guard is left to lose.
            stakes.iter().for_each(|stake| stake.claim.is_witness.store(false, Relaxed));
            let client = self.client.clone();
            self.client.runtime().spawn(async move {
                minimum.await;
                drop((stakes, client));
            });
        }
    }
}

fn loss_error(store: &Store, name: &Arc<str>, loss: Loss) -> Error {
    Error::lost(Some(name), loss, store.renewal_error().filter(|_| loss == Loss::Expired))
        .in_store(&store.name)
}

/// Does for a hold what needs a timer: warns of its length, and frees it at `max_hold`.
async fn mind(
    parts: Vec<(Arc<Store>, Arc<Claim>)>,
    name: Arc<str>,
    route: Arc<Route>,
    warn_after: Option<Duration>,
) {
    let warn = async {
        if let Some(threshold) = warn_after {
            route.store.runtime.sleep(threshold).await;
            route.metrics.long_hold(&name, threshold);
        }
        pending().await
    };
    let claims: Vec<_> = parts.iter().map(|(_, claim)| claim).collect();
    let loss = tokio::select! {
        biased;
        loss = first_lost(claims) => loss,
        never = warn => never,
    };
    // Every part is lost before any is freed. A part that outlived the other would be renewed for ever.
    parts.iter().for_each(|(_, claim)| _ = claim.step(Event::Lose(loss)));
    if loss == Loss::MaxHold {
        parts.iter().for_each(|(store, claim)| store.free(claim, claim.step(Event::Leave)));
    }
}
