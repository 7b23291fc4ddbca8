//! Proves that a session lives, and learns which of its nodes exist. That takes two requests, however many they are.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::{Claim, ClaimId, Moment};

use crate::backend::Store;
use crate::connection::{Link, Session};
use crate::error::translate;
use crate::layout::Node;

pub async fn renew(store: &Store, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
    store.sessions.trim();
    let mut sessions = HashMap::new();
    for claim in claims {
        // A claim that is not in the ledger has been released meanwhile.
        if let Some((session, _)) = store.ledger.find(claim.id()) {
            let address = Arc::as_ptr(&session).addr();
            sessions.entry(address).or_insert_with(|| (session, Vec::new())).1.push(claim);
        }
    }
    let renewals = sessions.values().map(|(session, claims)| renew_session(store, session, claims, timeout));
    join_all(renewals).await.into_iter().collect()
}

async fn renew_session(
    store: &Store,
    session: &Arc<Session>,
    claims: &[&Arc<Claim>],
    timeout: Duration,
) -> Result<()> {
    let Some(link) = store.link_within(timeout, session).await? else {
        claims.iter().for_each(|claim| claim.mark_removed());
        return Ok(());
    };
    let (since, present) = link.within(timeout, beat(store, session, &link)).await?;
    for claim in claims {
        if present.binary_search(&claim.id()).is_ok() {
            store.ledger.confirm(claim, since, link.ttl());
        } else {
            claim.mark_removed();
        }
    }
    Ok(())
}

/// A heartbeat through a quorum, and a census right behind it. Returns from when the session's timeout counts.
pub async fn beat(store: &Store, session: &Arc<Session>, link: &Link) -> Result<(Moment, Vec<ClaimId>)> {
    let sent = store.runtime.now();
    let heartbeat = link.check(&store.layout.root);
    let (_, present) = tokio::try_join!(heartbeat, census(store, session, link))?;
    Ok((link.proven_by(sent), present))
}

/// The sorted ids of the claims whose nodes exist. Deletes the session's other nodes, which it would keep for ever.
async fn census(store: &Store, session: &Arc<Session>, link: &Link) -> Result<Vec<ClaimId>> {
    session.note_sweep(store.runtime.now());
    let paths = link.call(|client| client.list_ephemerals(&store.layout.locks)).await.map_err(translate)?;
    let now = store.runtime.now();
    let mut present = Vec::with_capacity(paths.len());
    for path in &paths {
        match Node::parse(path).filter(|node| store.ledger.owns(session, node, now)) {
            Some(node) => present.push(node.id),
            // The request is sent although nobody awaits it. If it fails, the next census repeats it.
            None => drop(link.call(|client| client.delete(path, None))),
        }
    }
    present.sort_unstable();
    Ok(present)
}
