//! How a lock is taken on a route: in its one store, or during a move in both.

use std::sync::Arc;

use super::Route;
use super::moving::{CONFLICTS, conflicts, is_known_closed, open, own_move, source_role};
use crate::client::{Ask, Patience, Stake, Store};
use crate::ledger::{Entry, Ledger, Role, State};
use crate::{Error, ErrorKind, Result, Token};

/// The claims that make up one lock, which is held only while all of them are, and its token.
pub(crate) struct Grant {
    pub(crate) stakes: Vec<Stake>,
    pub(crate) token: Token,
}

impl Grant {
    /// The first claim gives the token.
    fn of(first: Stake, second: Option<Stake>) -> Result<Self> {
        Ok(Self { token: first.token()?, stakes: [first].into_iter().chain(second).collect() })
    }
}

impl Route {
    /// `ask` has the role of a resident.
    pub(crate) async fn grant(&self, ask: Ask) -> Result<Grant> {
        match &self.from {
            Some(old) => Box::pin(self.grant_moving(ask, old)).await,
            None => only(&self.store, ask).await,
        }
    }

    async fn grant_moving(&self, ask: Ask, old: &Arc<Store>) -> Result<Grant> {
        let mut failure: Option<(Entry, Error)> = None;
        for _ in 0..CONFLICTS {
            if is_known_closed(self, &ask.name) {
                return only(&self.store, ask).await;
            }
            let entry = match (self.read_move(&ask, old).await, failure.take()) {
                (Ok(entry), Some((before, error))) if entry == before => return Err(error),
                (Err(_), Some((_, error))) | (Err(error), None) => return Err(error),
                (Ok(entry), _) => entry,
            };
            let source = Ask { role: source_role(old, &entry), ..ask.clone() };
            let attempt = match entry.state {
                State::Incoming => self.grant_in_both(source, old, &entry).await,
                State::Abandoned => only(old, source).await.map(Some),
                _ => return only(&self.store, ask).await,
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
    async fn read_move(&self, ask: &Ask, old: &Arc<Store>) -> Result<Entry> {
        let Store { runtime, policy, name, .. } = &*self.store;
        let a_try = (ask.patience == Patience::None).then(|| runtime.now() + policy.request_timeout);
        tokio::select! {
            biased;
            entry = open(self, old, |ledger: &Ledger| own_move(ledger, self, &ask.name).cloned()) => entry,
            () = runtime.reach(ask.patience.deadline().or(a_try)) => {
                Err(Error::unavailable("no answer within the wait limit").in_store(name))
            }
        }
    }

    /// Claims the old store and then the new. Returns `None` if the call must begin again.
    async fn grant_in_both(&self, source: Ask, old: &Arc<Store>, entry: &Entry) -> Result<Option<Grant>> {
        let target = Ask { role: Role::Target(Arc::new(entry.clone())), ..source.clone() };
        let Some((in_old, in_new)) = both((old, source), (&self.store, target.clone())).await? else {
            return Ok(None);
        };
        // Read after both grants: if the move is still not closed, no new token can have been handed out.
        let now = self.read_move(&target, old).await?;
        if in_new.claim.loss().is_some() || now.id != entry.id {
            return Ok(None);
        }
        if now.state == State::Arrived {
            return Grant::of(in_new, None).map(Some);
        }
        in_old.claim.loss().is_none().then(|| Grant::of(in_old, Some(in_new))).transpose()
    }
}

async fn only(store: &Arc<Store>, ask: Ask) -> Result<Grant> {
    Grant::of(store.acquire(ask).await?, None)
}

/// Claims one store and then another. Returns `None` if the first claim is lost while the second waits.
async fn both(first: (&Arc<Store>, Ask), second: (&Arc<Store>, Ask)) -> Result<Option<(Stake, Stake)>> {
    let held = first.0.acquire(first.1).await?;
    let other = tokio::select! {
        biased;
        other = second.0.acquire(second.1) => other?,
        _ = held.claim.lost() => return Ok(None),
    };
    Ok(Some((held, other)))
}
