//! A granted lock, from its grant to its release. Its guards share it.

use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::backend::{Claim, Moment};
use crate::owner::Holdings;
use crate::route::Route;
use crate::store::{Stake, Store};
use crate::{Client, Error, Loss, Mode, Result, Token};

/// The claims that make up one lock, and its token.
pub(crate) struct Grant {
    pub(crate) stake: Stake,
    /// The claim in the old store, during a move.
    pub(crate) old: Option<Box<Stake>>,
    pub(crate) token: Token,
}

/// The claims of a lock, which is held only while all of them are.
#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) claim: Arc<Claim>,
    old: Option<Arc<Claim>>,
}

impl Parts {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Claim>> {
        [&self.claim].into_iter().chain(&self.old)
    }

    pub(crate) fn loss(&self) -> Option<Loss> {
        self.iter().find_map(|claim| claim.loss())
    }

    pub(crate) async fn lost(&self) -> Loss {
        let Some(old) = &self.old else { return self.claim.lost().await };
        tokio::select! {
            biased;
            loss = self.claim.lost() => loss,
            loss = old.lost() => loss,
        }
    }
}

pub(crate) struct Hold {
    pub(crate) parts: Parts,
    pub(crate) token: Token,
    pub(crate) mode: Mode,
    /// `None` once the release has begun. Ahead of `client`, whose drop waits for releases.
    grant: Option<Grant>,
    route: Arc<Route>,
    since: Moment,
    terms: Mutex<Terms>,
    owner: Option<Weak<Holdings>>,
    client: Client,
}

#[derive(Default)]
struct Terms {
    keep_until: Option<Moment>,
    minder: Option<AbortHandle>,
}

impl Hold {
    pub(crate) fn new(
        client: &Client,
        route: &Arc<Route>,
        grant: Grant,
        mode: Mode,
        owner: Option<Weak<Holdings>>,
    ) -> Result<Self> {
        grant.stake.hold()?;
        grant.old.iter().try_for_each(|old| old.hold())?;
        let parts =
            Parts { claim: grant.stake.claim.clone(), old: grant.old.as_ref().map(|old| old.claim.clone()) };
        parts.claim.set_witness(Some(route.metrics.clone()));
        route.metrics.hold_began();
        Ok(Self {
            parts,
            token: grant.token,
            mode,
            grant: Some(grant),
            route: route.clone(),
            since: client.runtime().now(),
            terms: Mutex::default(),
            owner,
            client: client.clone(),
        })
    }

    /// Starts the clocks of the hold's limits, once the caller has every lock that it asked for.
    pub(crate) fn arm(&self, max_hold: Option<Duration>, min_hold: Option<Duration>) {
        let max_hold = max_hold.into_iter().chain(self.route.max_hold).min();
        let warn_after = self.route.store.policy.warn_after_hold;
        let minded = max_hold.is_some() || warn_after.is_some() || self.parts.old.is_some();
        let Some(grant) = self.grant.as_ref().filter(|_| minded || min_hold.is_some()) else { return };
        let (runtime, mut terms) = (self.client.runtime(), self.terms.lock());
        let now = runtime.now();
        terms.keep_until = min_hold.map(|least| now + least);
        if let Some(most) = max_hold {
            self.parts.iter().for_each(|claim| claim.cap(now + most));
        }
        if minded {
            let stores =
                [&grant.stake].into_iter().chain(grant.old.as_deref()).map(|stake| stake.store.clone());
            let minder = mind(self.parts.clone(), stores.collect(), self.route.clone(), warn_after);
            terms.minder = Some(runtime.spawn(minder).abort_handle());
        }
    }

    /// Resolves when the minimum hold is over, if there is one and it is not yet.
    fn minimum(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let left = self.terms.get_mut().keep_until? - self.client.runtime().now();
        let (over, parts) = (self.client.runtime().sleep(left), self.parts.clone());
        (!left.is_zero()).then_some(async move {
            tokio::select! {
                () = over => {}
                _ = parts.lost() => {}
            }
        })
    }

    pub(crate) fn error(&self, loss: Loss) -> Error {
        Error::lost(format_args!("lock {:?}", self.parts.claim.name()), loss).in_store(&self.route.store.name)
    }

    pub(crate) async fn release(mut self) -> Result<()> {
        // Work was over by now, so a loss during the minimum hold is not its loss.
        if let Some(loss) = self.parts.loss() {
            return Err(self.error(loss));
        }
        if let Some(minimum) = self.minimum() {
            Box::pin(minimum).await;
        }
        let Some(Grant { stake, old, .. }) = self.end() else { return Ok(()) };
        let existed = match old {
            None => stake.release().await?,
            Some(old) => {
                let (new, old) = Box::pin(futures_util::future::join(stake.release(), old.release())).await;
                new? & old?
            }
        };
        if existed {
            return Ok(());
        }
        self.route.metrics.lost(self.parts.claim.name(), Loss::Removed);
        Err(self.error(Loss::Removed))
    }

    fn end(&mut self) -> Option<Grant> {
        let grant = self.grant.take()?;
        if let Some(minder) = self.terms.get_mut().minder.take() {
            minder.abort();
        }
        // Reading the loss reports one that nobody has seen yet.
        self.parts.loss();
        self.parts.claim.set_witness(None);
        self.route.metrics.hold_ended(self.client.runtime().now() - self.since);
        if let Some(holdings) = self.owner.as_ref().and_then(Weak::upgrade) {
            holdings.forget(self.parts.claim.name());
        }
        Some(grant)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let (Some(grant), Some(minimum)) = (self.end(), self.minimum()) {
            let client = self.client.clone();
            self.client.runtime().spawn(async move {
                minimum.await;
                drop((grant, client));
            });
        }
    }
}

/// Does for a hold what needs a timer: warns of its length, and frees it at `max_hold`.
async fn mind(parts: Parts, stores: Vec<Arc<Store>>, route: Arc<Route>, warn_after: Option<Duration>) {
    let warn = async {
        if let Some(threshold) = warn_after {
            route.store.runtime.sleep(threshold).await;
            route.metrics.long_hold(parts.claim.name(), threshold);
        }
        pending().await
    };
    let loss = tokio::select! {
        loss = parts.lost() => loss,
        never = warn => never,
    };
    // Every part is lost before any is freed. A part that outlived the other would be renewed for ever.
    parts.iter().for_each(|claim| claim.lose(loss));
    if loss == Loss::MaxHold {
        parts.iter().zip(&stores).for_each(|(claim, store)| store.free(claim));
    }
}
