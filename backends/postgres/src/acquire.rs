//! Places a claim.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{Claim, Placement, Record};

use crate::batch::{Answer, Step, Steps};

/// It never reports whom a claim follows: `leasehold_assert_held` needs the row itself to be granted.
pub(crate) async fn acquire(
    steps: &Batcher<Steps>,
    claim: &Arc<Claim>,
    record: &Record,
) -> Result<Placement> {
    let Steps(store) = steps.carrier();
    store.claims.expect(claim.id());
    Ok(match steps.place(claim, Step::Acquire { claim: claim.clone(), version: record.version }).await? {
        Answer::Present { sequence, sent, look } => {
            store.claims.placed(claim.id(), sequence, look);
            claim.confirm(sent, store.settings.ttl);
            if look.is_some() { Placement::Queued(sequence) } else { Placement::Granted(sequence) }
        }
        Answer::Absent => {
            store.claims.forget(claim.id());
            Placement::Busy
        }
        Answer::Stale => Placement::Stale,
    })
}
