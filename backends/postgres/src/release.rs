//! Removes a claim, this client's or another's.

use leasehold_core::Result;
use leasehold_core::backend::ClaimId;
use leasehold_core::backend::kit::Batcher;

use crate::batch::{Answer, Step, Steps};

/// Returns whether the claim was live. One that is pinned ends now, and keeps its place until the pin goes.
pub(crate) async fn remove(steps: &Batcher<Steps>, name: &str, id: ClaimId) -> Result<bool> {
    let answer = steps.urgent(Step::Release { name: name.into(), id }.into()).await?;
    Ok(matches!(answer, Answer::Present { .. }))
}
