//! Renewal: keeps the lease alive, sees which claims still exist, and sweeps up keys without an owner.

mod transfer;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::GetOptions;
use futures_util::TryStreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use leasehold_core::backend::{Claim, Moment};
use leasehold_core::{Error, Result};
use prost::bytes::Bytes;

use self::transfer::transfer;
use crate::error::Reply;
use crate::layout::Key;
use crate::lease::Lease;
use crate::ledger::Entry;
use crate::store::Store;

/// How many single reads or deletes are under way at once. They are not sent as a txn, which a full database refuses.
const WIDTH: usize = 64;

/// Takes three requests however many claims there are, and one more for each key in doubt.
pub(crate) async fn renew(store: &Store, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
    let now = store.runtime.now();
    store.ledger.lock().abandon_overdue(now);
    let lease = store.leases.current(now);
    let renewal = async {
        let renewed = match &lease {
            Some(lease) => renew_on(lease, store, claims, timeout).await,
            None => Ok(()),
        };
        renewed.and(transfer(store, claims, timeout).await)?;
        sweep_outdated(store, timeout).await
    };
    let (renewed, ()) = join(renewal, store.leases.revoke_lapsed(store, timeout)).await;

    // A lease is retired when the server has lost it, or else when its claims have expired already.
    let now = store.runtime.now();
    for claim in claims {
        with_live_entry(store, claim, |entry| {
            if entry.lease.renewed(now).is_none() {
                claim.mark_removed();
            }
        });
    }
    renewed
}

/// Passes over a claim whose release has begun: its key is gone for a good reason.
fn with_live_entry<T>(store: &Store, claim: &Claim, visit: impl FnOnce(&mut Entry) -> T) -> Option<T> {
    store.ledger.lock().get(claim).filter(|entry| !entry.released).map(visit)
}

fn confirm(claim: &Claim, entry: &mut Entry, sent: Moment) {
    claim.confirm(sent, entry.lease.ttl);
    // The key of a lost claim is swept once its last confirmed lease is over.
    if claim.loss().is_none() {
        entry.until = entry.until.max(sent + entry.lease.ttl);
    }
}

async fn renew_on(lease: &Lease, store: &Store, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
    let listing = async {
        if claims.is_empty() && !lease.may_have_orphans() {
            return Ok(Vec::new());
        }
        keys_on(lease, store, timeout).await
    };
    let (sent, keys) = match join(lease.keep_alive(store, timeout), listing).await {
        (Err(failure), _) if failure.needs_new_lease() => return Ok(()),
        (sent, keys) => (sent?, keys?),
    };

    let listed: HashSet<&[u8]> = keys.iter().map(|key| &key[..]).collect();
    let in_doubt = claims.iter().filter_map(|claim| {
        let check = |entry: &mut Entry| {
            let place = entry.place.filter(|_| entry.lease.id == lease.id)?;
            if entry.put_in_doubt || !listed.contains(&*entry.key) {
                return Some((claim.clone(), entry.key.clone(), place.revision));
            }
            confirm(claim, entry, sent);
            None
        };
        with_live_entry(store, claim, check).flatten()
    });
    let checks = in_time(store, timeout, WIDTH, Vec::from_iter(in_doubt), |(claim, key, revision)| {
        check(store, claim, key, revision, sent, timeout)
    });

    let suspects = if lease.may_have_orphans() { &keys[..] } else { &[] };
    let (checked, swept) = join(checks, sweep(store, suspects, timeout)).await;
    checked.and(swept)
}

async fn keys_on(lease: &Lease, store: &Store, timeout: Duration) -> Reply<Vec<Bytes>> {
    store.cluster.call(timeout, |session| async move { session.lease_keys(lease.id).await }).await
}

/// Deletes those of this client's keys that have no owner.
async fn sweep(store: &Store, keys: &[Bytes], timeout: Duration) -> Result<()> {
    let orphans: Vec<_> = {
        let ledger = store.ledger.lock();
        keys.iter().filter(|key| ledger.is_orphan(key)).cloned().collect()
    };
    let delete = |key: Bytes| async move { Ok(store.cluster.delete(timeout, &key).await.map(drop)?) };
    in_time(store, timeout, WIDTH, orphans, delete).await
}

/// An outdated lease stays until its end, and an orphan on it would block others for as long.
async fn sweep_outdated(store: &Store, timeout: Duration) -> Result<()> {
    for lease in store.leases.earlier() {
        if lease.is_outdated() && lease.may_have_orphans() {
            sweep(store, &keys_on(&lease, store, timeout).await?, timeout).await?;
        }
    }
    Ok(())
}

/// The leader's list may lag behind a write, and does not tell a key from one that was put again.
async fn check(
    store: &Store,
    claim: Arc<Claim>,
    key: Key,
    revision: i64,
    sent: Moment,
    timeout: Duration,
) -> Result<()> {
    let reply = store.cluster.get(timeout, &key, GetOptions::new().with_keys_only()).await?;
    let exists = reply.kvs().first().is_some_and(|found| found.create_revision() == revision);
    with_live_entry(store, &claim, |entry| match entry.place {
        Some(place) if place.revision != revision => {}
        _ if exists => confirm(&claim, entry, sent),
        _ => claim.mark_removed(),
    });
    Ok(())
}

/// Starts no request after `timeout`, so that the next keepalive is not held up. The next renewal goes on.
async fn in_time<T, F>(
    store: &Store,
    timeout: Duration,
    width: usize,
    items: impl IntoIterator<Item = T>,
    request: impl Fn(T) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let end = store.runtime.now() + timeout;
    let mut under_way = FuturesUnordered::new();
    for item in items {
        if under_way.len() == width {
            under_way.try_next().await?;
        }
        if store.runtime.now() >= end {
            return Err(Error::unavailable(format_args!("not all keys were seen to within {timeout:?}")));
        }
        under_way.push(request(item));
    }
    under_way.try_collect().await
}
