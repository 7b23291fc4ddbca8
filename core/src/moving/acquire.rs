//! How a client takes a lock on a route that has `from`.

use std::sync::Arc;

use super::{CONFLICTS, conflicts, is_known_closed, open, own_move, source_role};
use crate::hold::Grant;
use crate::ledger::{Entry, Ledger, Role, State};
use crate::store::{Ask, Store};
use crate::{Error, ErrorKind, Result};

pub(crate) async fn acquire(ask: Ask<'_>, old: &Arc<Store>) -> Result<Grant> {
    let mut failure: Option<(Entry, Error)> = None;
    for _ in 0..CONFLICTS {
        if is_known_closed(ask.route, ask.name) {
            return only(&ask.route.store, ask).await;
        }
        let entry = match (read_move(ask, old).await, failure.take()) {
            (Ok(entry), Some((before, error))) if entry == before => return Err(error),
            (Err(_), Some((_, error))) | (Err(error), None) => return Err(error),
            (Ok(entry), _) => entry,
        };
        let attempt = match entry.state {
            State::Incoming => both(ask, old, &entry).await,
            State::Abandoned => only(old, Ask { role: source_role(old, &entry), ..ask }).await.map(Some),
            _ => return only(&ask.route.store, ask).await,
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
async fn read_move(ask: Ask<'_>, old: &Arc<Store>) -> Result<Entry> {
    let Ask { route, name, .. } = ask;
    let find = |ledger: &Ledger| own_move(ledger, route, name).cloned();
    tokio::select! {
        biased;
        entry = open(route, old, find) => entry,
        () = route.store.runtime.reach(ask.patience.deadline()) => {
            Err(Error::unavailable("no answer within the wait limit").in_store(&route.store.name))
        }
    }
}

async fn only(store: &Arc<Store>, ask: Ask<'_>) -> Result<Grant> {
    store.acquire(ask).await.map(|(stake, token)| Grant { stake, old: None, token })
}

/// Claims the old store and then the new. Returns `None` if the call must begin again.
async fn both(ask: Ask<'_>, old: &Arc<Store>, entry: &Entry) -> Result<Option<Grant>> {
    let role = source_role(old, entry);
    let (old_stake, old_token) = old.acquire(Ask { role, ..ask }).await?;
    let (stake, token) = tokio::select! {
        biased;
        granted = ask.route.store.acquire(Ask { role: Role::Target(entry), ..ask }) => granted?,
        _ = old_stake.claim.lost() => return Ok(None),
    };
    // Read after both grants: if the move is still not closed, no new token can have been handed out.
    let now = read_move(ask, old).await?;
    if stake.claim.loss().is_some() || now.id != entry.id {
        return Ok(None);
    }
    if now.state == State::Arrived {
        return Ok(Some(Grant { stake, old: None, token }));
    }
    let held = old_stake.claim.loss().is_none();
    Ok(held.then(|| Grant { stake, old: Some(Box::new(old_stake)), token: old_token }))
}
