//! Takes claims from an outdated lease to a new one, before their deadlines pass. A key keeps its create
//! revision, and so its place and token.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp, TxnOpResponse};
use leasehold_core::backend::{Claim, Moment};
use leasehold_core::{Error, Result};

use super::{confirm, in_time, with_live_entry};
use crate::batch::MAX_OPS;
use crate::error::Cause;
use crate::layout::Key;
use crate::lease::Lease;
use crate::ledger::Entry;
use crate::store::Store;

/// How many transactions are under way at once. More would only make each of them take longer.
const WIDTH: usize = 4;

/// A claim on an outdated lease, with its key and that key's create revision.
struct Stranded<'a> {
    claim: &'a Claim,
    key: Key,
    revision: i64,
    /// The end of the outdated lease.
    until: Moment,
}

/// Takes no request unless the leader has changed.
pub(super) async fn transfer(store: &Store, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
    let stranded: Vec<_> = claims.iter().filter_map(|claim| stranded(store, claim)).collect();
    if stranded.is_empty() {
        return Ok(());
    }
    let lease = store.leases.current_or_new(store, timeout).await?;
    // A grant that was slow to return. Its next keepalive mends that.
    if stranded.iter().any(|claim| claim.until > lease.end()) {
        return Err(Error::unavailable("the new lease would end before the old one"));
    }
    store.leases.seal_earlier(store, timeout).await?;
    // A key may arrive on the new lease after its claim has ended.
    lease.suspect_orphans();
    in_time(store, timeout, WIDTH, stranded.chunks(MAX_OPS), |batch| attach(store, &lease, batch, timeout))
        .await
}

fn stranded<'a>(store: &Store, claim: &'a Claim) -> Option<Stranded<'a>> {
    let describe = |entry: &mut Entry| {
        let place = entry.place.filter(|_| entry.lease.is_outdated() && claim.loss().is_none())?;
        Some(Stranded { claim, key: entry.key.clone(), revision: place.revision, until: entry.lease.end() })
    };
    with_live_entry(store, claim, describe).flatten()
}

async fn attach(store: &Store, lease: &Arc<Lease>, batch: &[Stranded<'_>], timeout: Duration) -> Result<()> {
    let puts = batch.iter().map(|Stranded { key, revision, .. }| {
        let same = Compare::create_revision(&**key, CompareOp::Equal, *revision);
        let put = TxnOp::put(&**key, "", Some(PutOptions::new().with_lease(lease.id).with_ignore_value()));
        TxnOp::txn(Txn::new().when([same]).and_then([put]))
    });
    let txn = Txn::new().when([lease.is_unsealed(&store.layout)]).and_then(Vec::from_iter(puts));
    let reply = match store.cluster.txn(timeout, &txn).await {
        Err(failure) if failure.cause == Cause::TooLarge && batch.len() > 1 => {
            for half in batch.chunks(batch.len().div_ceil(2)) {
                Box::pin(attach(store, lease, half, timeout)).await?;
            }
            return Ok(());
        }
        Err(failure) if failure.cause == Cause::LeaseGone => {
            lease.retire();
            return Err(failure.into());
        }
        reply => reply?,
    };
    let Some(sent) = lease.renewed(store.runtime.now()).filter(|_| reply.succeeded()) else {
        lease.outdate();
        return Err(Error::unavailable("the new lease ended before the claims were on it"));
    };
    for (Stranded { claim, key, .. }, answer) in batch.iter().zip(reply.op_responses()) {
        with_live_entry(store, claim, |entry| match answer {
            // The claim has been put anew meanwhile.
            _ if entry.key != *key => {}
            TxnOpResponse::Txn(put) if put.succeeded() => {
                entry.lease = lease.clone();
                confirm(claim, entry, sent);
            }
            _ => claim.mark_removed(),
        });
    }
    Ok(())
}
