//! Takes a lock away from its holder, or a waiter out of its queue.

use std::sync::Arc;
use std::time::Duration;

use crate::ledger::Ledger;
use crate::route::{Route, moving};
use crate::store::{Known, Store};
use crate::{ClaimInfo, Client, Error, ErrorKind, Result, Token};

/// How often an eviction looks whether its claim has gone.
const POLL: Duration = Duration::from_millis(100);

impl Client {
    /// Has the claim with this token given up by its client, and waits until it is gone. Returns whether there was one.
    ///
    /// Nothing is removed from here. A client that lives sees the eviction in the record, and releases the claim once
    /// its guard has ended. That of a dead one expires. So the next holder never overlaps with this one.
    pub async fn evict(&self, name: &str, token: Token) -> Result<bool> {
        let (lock, route) = self.route_of(name)?;
        let evict = async {
            let claims = find(route, name, token).await?;
            if claims.iter().any(|(_, claim)| !claim.is_evictable) {
                let message = "its client is of an earlier release, which cannot be told to let go; stop that process, \
                               and then use `evict --now` or `evict_now`";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            for (store, claim) in &claims {
                record_eviction(store, claim).await?;
                store.renew_soon();
            }
            for (store, claim) in &claims {
                until_gone(store, claim).await?;
            }
            Ok(!claims.is_empty())
        };
        evict.await.map_err(|error| error.of_lock(&lock))
    }

    /// Removes the claim with this token at once, from both stores of a move. Returns whether there was one.
    pub async fn evict_now(&self, name: &str, token: Token) -> Result<bool> {
        let (lock, route) = self.route_of(name)?;
        let evict = async {
            let claims = find(route, name, token).await?;
            for (store, claim) in &claims {
                // Its client would otherwise take the claim's absence for a loss of data, and start a pause.
                record_eviction(store, claim).await?;
                // It may be gone by now, if its client has read that and let go.
                store.remove(claim).await?;
            }
            Ok(!claims.is_empty())
        };
        evict.await.map_err(|error: Error| error.of_lock(&lock))
    }
}

/// The claims that have this token, and during a move their twins in the other store.
async fn find<'a>(route: &'a Route, name: &str, token: Token) -> Result<Vec<(&'a Arc<Store>, ClaimInfo)>> {
    let mut in_new = route.store.queue(name).await?;
    in_new.retain(|claim| claim.token == token || claim.twin == Some(token));
    let mut found: Vec<_> = in_new.iter().map(|claim| (&route.store, claim.clone())).collect();
    // Once a move is closed its old store may be gone, and holds up nobody.
    if let Some(old) = &route.from
        && (in_new.is_empty() || !moving::is_closed(route, name).await?)
    {
        let is_meant =
            |claim: &ClaimInfo| claim.token == token || in_new.iter().any(|it| it.twin == Some(claim.token));
        found.extend(old.queue(name).await?.into_iter().filter(is_meant).map(|claim| (old, claim)));
    }
    Ok(found)
}

async fn record_eviction(store: &Store, claim: &ClaimInfo) -> Result<()> {
    let evict =
        |ledger: &mut Ledger, known: &Known, now| ledger.history.evict(claim.id, known.longest_ttl, now);
    store.namespace.update(evict).await.map(drop)
}

async fn until_gone(store: &Arc<Store>, claim: &ClaimInfo) -> Result<()> {
    let ttl = store.namespace.cached().map_or(store.policy.ttl, |known| known.longest_ttl);
    // A store may start a dead client's lease again, as after an election.
    let deadline = store.runtime.now() + ttl * 2 + store.policy.request_timeout;
    while store.queue(&claim.name).await?.iter().any(|other| other.id == claim.id) {
        if store.runtime.now() > deadline {
            let message = "the claim is still there after two TTLs; if its process is known to be dead, use \
                           `evict --now` or `evict_now`";
            return Err(Error::new(ErrorKind::Busy, message).in_store(&store.name));
        }
        store.runtime.sleep(POLL).await;
    }
    Ok(())
}
