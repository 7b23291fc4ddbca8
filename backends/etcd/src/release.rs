//! Deleting a claim's key.

use leasehold_core::Result;
use leasehold_core::backend::Claim;

use crate::error::Reply;
use crate::layout::Key;
use crate::namespace::Namespace;

/// Notes a delete that is about to be sent. There is no key if the claim was never sent, or is left to the sweep.
pub(crate) fn begin(namespace: &Namespace, claim: &Claim) -> Option<Key> {
    namespace.claims.with(claim, |entry| {
        (entry.released, entry.deletes) = (true, entry.deletes + 1);
        entry.key.clone()
    })
}

/// Notes what came of a delete. Returns whether the claim was there, or may have been until an earlier delete.
pub(crate) fn end(Namespace { claims, .. }: &Namespace, claim: &Claim, deleted: Reply<bool>) -> Result<bool> {
    claims.with(claim, |entry| match &deleted {
        Err(failure) if failure.leaves_doubt() => claims.disown(entry),
        _ => entry.deletes = entry.deletes.saturating_sub(1),
    });
    let deleted = deleted?;
    Ok(claims.forget(claim).is_none_or(|entry| deleted || entry.deletes > 0))
}

/// After a failure. The release of a claim that was never confirmed is not repeated for long.
pub(crate) fn leave_to_sweep(Namespace { claims, .. }: &Namespace, claim: &Claim) {
    claims.with(claim, |entry| entry.place.is_none().then(|| claims.disown(entry)));
}

/// Unlike a txn, this works when the database is full.
pub(crate) async fn alone(namespace: &Namespace, claim: &Claim) -> Result<bool> {
    let Some(key) = begin(namespace, claim) else { return Ok(true) };
    let reply = namespace.cluster.delete(namespace.cluster.timeout, &key).await;
    end(namespace, claim, reply.map(|reply| reply.deleted() > 0))
}
