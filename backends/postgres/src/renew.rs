//! Extends leases. Each claim has its own, in its row.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold_core::backend::Claim;
use leasehold_core::{Error, Result};
use tokio_postgres::types::Type;

use crate::connection::{Access, Request};
use crate::error::column;
use crate::layout::milliseconds;
use crate::store::Store;

/// The claims of one request. Their rows are locked against releases until it commits.
const BATCH: usize = 1000;
/// How many connections renewals take at most.
const LANES: usize = 2;

pub(crate) async fn renew(store: &Store, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
    let lanes = claims.chunks(claims.len().div_ceil(LANES).max(BATCH)).map(|lane| async move {
        let mut locked = Vec::new();
        for batch in lane.chunks(BATCH) {
            locked.extend(extend(store, batch, false, timeout).await?);
        }
        // Each of these requests waits for the first row, and so decides at least that claim.
        while !locked.is_empty() {
            let rest = extend(store, &locked, true, timeout).await?;
            if rest.len() == locked.len() {
                return Err(Error::unavailable("another transaction keeps a claim's row locked"));
            }
            locked = rest;
        }
        Ok(())
    });
    try_join_all(lanes).await.map(drop)
}

/// Returns the claims that are undecided, because another transaction had their rows.
async fn extend(
    store: &Store,
    claims: &[Arc<Claim>],
    waits: bool,
    timeout: Duration,
) -> Result<Vec<Arc<Claim>>> {
    let ids: Vec<_> = claims.iter().map(|claim| claim.id().to_string()).collect();
    let patience = milliseconds(timeout / 2);
    let ttl = milliseconds(store.settings.ttl);
    let parameters = [
        (&patience as _, Type::INT4),
        (&ttl as _, Type::INT4),
        (&ids as _, Type::TEXT_ARRAY),
        (&waits as _, Type::BOOL),
    ];
    let call = "CALL @schema@.leasehold_renew($1, $2, $3::uuid[], $4, NULL, NULL)";
    let sent = store.runtime.now();
    let rows = store.pool.run(Request::new(Access::Existing, call, &parameters, timeout)).await?;
    // Without a row there are no tables, and so no claims.
    let sequences = |name| -> Result<HashSet<u64>> {
        let Some(row) = rows.first() else { return Ok(HashSet::new()) };
        Ok(column::<Vec<i64>>(row, name)?.into_iter().map(i64::cast_unsigned).collect())
    };
    let renewed = sequences("renewed")?;
    let skipped = sequences("skipped")?;
    let mut undecided = Vec::new();
    for claim in claims {
        match store.inbox.claims.sequence(claim.id()) {
            Some(sequence) if renewed.contains(&sequence) => claim.confirm(sent, store.settings.ttl),
            Some(sequence) if skipped.contains(&sequence) => undecided.push(claim.clone()),
            Some(_) => claim.mark_removed(),
            // It is being released.
            None => {}
        }
    }
    Ok(undecided)
}
