//! Places a claim.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{Claim, Placement, Record};

use crate::batch::{Answer, Step, Steps};
use crate::inbox::Seat;

/// It never reports whom a claim follows: `leasehold_assert_held` needs the row itself to be granted.
pub(crate) async fn acquire(
    steps: &Batcher<Steps>,
    claim: &Arc<Claim>,
    record: &Record,
) -> Result<Placement> {
    let Steps(store) = steps.carrier();
    let claims = &store.inbox.claims;
    claims.open(claim.id(), Seat { listens: false, due: Some(store.runtime.now()) });
    let step = Step::Acquire { claim: claim.clone(), version: record.version };
    Ok(match steps.place(claim, step.into()).await? {
        Answer::Present { sequence, sent, seat } => {
            claims.placed(claim.id(), sequence);
            claims.with(claim.id(), |known| *known = seat);
            claim.confirm(sent, store.settings.ttl);
            if seat.due.is_some() { Placement::Queued(sequence) } else { Placement::Granted(sequence) }
        }
        Answer::Absent => {
            claims.close(claim.id());
            Placement::Busy
        }
        Answer::Stale => Placement::Stale,
    })
}
