//! Whether work that runs once per period is due, as its mark tells under the lock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::marks::own_claims;
use crate::route::Grant;
use crate::runtime::Moment;
use crate::store::{HeldClaim, MarkEntry, WaitLimit};
use crate::{Error, Result};

/// Keeps the grant of a call that began at `asked` if its work is due. Under the lock, no other run can succeed meanwhile.
pub(super) async fn if_due(grant: Grant, period: Duration, wait: WaitLimit, asked: Moment) -> Result<Grant> {
    // A store may tell a mark's age only to the second, which could make a success just before the call look like
    // one during it. A call that found the lock free has waited for no run.
    let has_waited = own_claims(&grant.held)
        .any(|held| !held.store.guarantees.fair || held.claim.was_queued.load(Relaxed));
    let look = async {
        for HeldClaim { store, claim, .. } in own_claims(&grant.held) {
            let limit =
                if wait == WaitLimit::Unlimited { Duration::MAX } else { store.policy.request_timeout };
            if let Some(mark) = store.runtime.timeout(limit, store.mark_of(claim)).await? {
                ensure_due(&mark, period, has_waited.then(|| store.runtime.now() - asked))?;
            }
        }
        Ok(())
    };
    match look.await {
        Ok(()) => Ok(grant),
        Err(error) => {
            grant.release().await;
            Err(error)
        }
    }
}

fn ensure_due(mark: &MarkEntry, period: Duration, waited: Option<Duration>) -> Result<()> {
    let due_in = mark.period_left().min(period.saturating_sub(mark.age()));
    let was_awaited = mark.since_success().zip(waited).is_some_and(|(ago, waited)| ago <= waited);
    if due_in.is_zero() && !was_awaited {
        return Ok(());
    }
    Err(Error::not_due(&mark.name, mark.age(), &mark.details.host, due_in).in_store(&mark.store))
}
