//! Deleting a claim's key.

use leasehold_core::Result;
use leasehold_core::backend::Claim;

use crate::error::Reply;
use crate::layout::Key;
use crate::namespace::Namespace;

/// Notes a delete that is about to be sent. There is no key if the claim was never sent, or is left to the sweep.
pub(crate) fn begin(namespace: &Namespace, claim: &Claim) -> Option<Key> {
    namespace.claims.with(claim, |entry| {
        entry.released = true;
        entry.unanswered += 1;
        entry.key.clone()
    })
}

/// Notes what came of a delete.
pub(crate) fn end(Namespace { claims, .. }: &Namespace, claim: &Claim, deleted: Reply<bool>) -> Result<bool> {
    claims.settle(claim, deleted.as_ref().err());
    Ok(deleted.inspect(|_| claims.forget(claim))?)
}

/// After a failure. The release of a claim that was never confirmed is not repeated for long.
pub(crate) fn leave_to_sweep(Namespace { claims, .. }: &Namespace, claim: &Claim) {
    claims.with(claim, |entry| {
        if entry.place.is_none() {
            claims.disown(entry);
        }
    });
}

/// Unlike a txn, this works when the database is full.
pub(crate) async fn alone(namespace: &Namespace, claim: &Claim) -> Result<bool> {
    let Some(key) = begin(namespace, claim) else { return Ok(true) };
    let reply = namespace.cluster.delete(namespace.cluster.timeout, &key).await;
    end(namespace, claim, reply.map(|reply| reply.deleted() > 0))
}
