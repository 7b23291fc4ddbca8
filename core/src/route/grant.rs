//! How a lock is taken on a route: in its one store, in both during a move, and then in that of `also`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use smallvec::SmallVec;

use super::Route;
use super::moving::{CONFLICTS, conflicts, is_known_closed, open, own_move, source_role};
use crate::claim::first_lost;
use crate::ledger::{Entry, Ledger, Role, State};
use crate::runtime::Moment;
use crate::store::{FULL_SERVER_PAUSE, HeldClaim, Store, StoreCall, WaitLimit};
use crate::{Error, ErrorKind, Result, Token};

/// How long a call that is told `Busy` is kept for the name of a foreign holder.
const LOOKUP: Duration = Duration::from_millis(100);

pub(crate) type HeldClaims = SmallVec<[HeldClaim; 1]>;

/// The claims that make up one lock, which is held only while all of them are, and its token.
pub(crate) struct Grant {
    pub(crate) held: HeldClaims,
    pub(crate) token: Token,
}

impl Grant {
    /// Claims one more store. Returns `None` if a claim that it has is lost meanwhile, and the call must begin again.
    async fn and(mut self, store: &Arc<Store>, call: StoreCall) -> Result<Option<Self>> {
        let claims: Vec<_> = self.held.iter().map(|held| &held.claim).collect();
        let held = tokio::select! {
            biased;
            held = store.acquire(StoreCall { requests_left: call.requests_left - 1, ..call }) => held?,
            _ = first_lost(claims) => return Ok(None),
        };
        self.held.push(held);
        Ok(Some(self))
    }

    fn is_whole(&self) -> bool {
        self.held.iter().all(|held| held.claim.loss().is_none())
    }

    /// Gives it up, so that a call which fails leaves nothing for the next to run into.
    pub(crate) async fn release(self) {
        let release =
            |mut held: HeldClaim| held.let_go().map(|leaving| held.store.runtime.detach(leaving.release()));
        join_all(self.held.into_iter().filter_map(release)).await;
    }
}

impl Route {
    /// Takes the lock in each store of the route, which is usually one, and answers by the call's `deadline`.
    /// `call.role` is [`Role::Resident`], which a move replaces.
    pub(crate) fn grant(
        &self,
        call: StoreCall,
        deadline: Option<Moment>,
    ) -> impl Future<Output = Result<Grant>> {
        match &self.also {
            Some(other) => Box::pin(self.grant_also(call, other, deadline)).left_future(),
            None => self.grant_own(call).right_future(),
        }
    }

    /// Takes leasehold's own lock, as opposed to another library's.
    fn grant_own(&self, call: StoreCall) -> impl Future<Output = Result<Grant>> {
        match &self.from {
            Some(old) => Box::pin(self.grant_moving(call, old)).left_future(),
            None => grant_in(&self.store, call).right_future(),
        }
    }

    /// The own lock comes first, for order and the token. So only one of our clients contends with the other library's.
    async fn grant_also(
        &self,
        call: StoreCall,
        other: &Arc<Store>,
        deadline: Option<Moment>,
    ) -> Result<Grant> {
        let both = async {
            loop {
                let grant = self.grant_own(call.clone()).await?.and(other, call.clone()).await?;
                if let Some(grant) = grant.filter(Grant::is_whole) {
                    return Ok::<_, Error>(grant);
                }
            }
        };
        let error = match both.await {
            Err(error) if error.kind() == ErrorKind::Busy => error,
            result => return result,
        };
        // A call for several names may look up more than one, and all of them share the time past its limit.
        let end = call.wait.deadline().map(|limit| limit + LOOKUP).into_iter().chain(deadline).min();
        let left = end.map_or(LOOKUP, |end| end - other.runtime.now());
        let holder = other.runtime.timeout(left.min(LOOKUP), other.foreign_holder(&call.name)).await;
        let Ok(Some(holder)) = holder else { return Err(error) };
        let message =
            format_args!("lock {:?} is busy: another library's client holds it, as {holder:?}", call.name);
        Err(Error::new(ErrorKind::Busy, message).in_store(&other.name))
    }

    async fn grant_moving(&self, call: StoreCall, old: &Arc<Store>) -> Result<Grant> {
        let mut failure: Option<(Entry, Error)> = None;
        for _ in 0..CONFLICTS {
            if is_known_closed(self, &call.name) {
                return grant_in(&self.store, call).await;
            }
            let entry = match (self.read_move(&call, old).await, failure.take()) {
                (Ok(entry), Some((before, error))) if entry == before => return Err(error),
                // A refusal may only mean that the move has gone on, so it does not count without this read.
                (Err(_), Some((_, error))) if error.is_unavailable() => return Err(error),
                (Err(error), _) => return Err(error),
                (Ok(entry), _) => entry,
            };
            let source = StoreCall { role: source_role(old, &entry), ..call.clone() };
            let attempt = match entry.state {
                State::Incoming => self.grant_in_both(source, old, &entry).await,
                State::Abandoned => grant_in(old, source).await.map(Some),
                _ => return grant_in(&self.store, call).await,
            };
            match attempt {
                Ok(Some(grant)) => return Ok(grant),
                Ok(None) => {}
                // Either may only mean that the move has gone on, and the old store with it.
                Err(error) if matches!(error.kind(), ErrorKind::Misconfigured | ErrorKind::Unavailable) => {
                    failure = Some((entry, error));
                }
                Err(error) => return Err(error),
            }
        }
        Err(conflicts())
    }

    /// The move as the new store has it now.
    async fn read_move(&self, call: &StoreCall, old: &Arc<Store>) -> Result<Entry> {
        let Store { runtime, policy, .. } = &*self.store;
        let a_try = (call.wait == WaitLimit::Try).then(|| runtime.now() + policy.request_timeout);
        let read = async {
            loop {
                match open(self, old, |ledger: &Ledger| own_move(ledger, self, &call.name).cloned()).await {
                    Err(error) if error.is_server_full() => runtime.sleep(FULL_SERVER_PAUSE).await,
                    entry => return entry,
                }
            }
        };
        tokio::select! {
            biased;
            entry = read => entry,
            () = runtime.sleep_until(call.wait.deadline().or(a_try)) => {
                let was_held_up = self.own_stores().any(|store| store.has_held_up(call));
                let silence = || Error::unavailable("no answer within the wait limit");
                Err(if was_held_up { Error::overloaded() } else { silence() }.in_store(&self.store.name))
            }
        }
    }

    /// Claims the old store and then the new. Returns `None` if the call must begin again.
    async fn grant_in_both(
        &self,
        source: StoreCall,
        old: &Arc<Store>,
        entry: &Entry,
    ) -> Result<Option<Grant>> {
        let in_old = grant_in(old, source.clone()).await?;
        let target =
            StoreCall { role: Role::Target { of: Arc::new(entry.clone()), twin: in_old.token }, ..source };
        let Some(mut grant) = in_old.and(&self.store, target.clone()).await? else { return Ok(None) };
        // Read after both grants: if the move is still not closed, no new token can have been handed out.
        let now = self.read_move(&target, old).await?;
        if now.state == State::Arrived {
            grant.held.remove(0);
            grant.token = grant.held[0].token()?;
        }
        Ok(Some(grant).filter(|grant| now.id == entry.id && grant.is_whole()))
    }
}

/// Takes the lock in one store.
fn grant_in(store: &Arc<Store>, call: StoreCall) -> impl Future<Output = Result<Grant>> {
    store.acquire(call).map(|held| {
        let held = held?;
        Ok(Grant { token: held.token()?, held: [held].into() })
    })
}
