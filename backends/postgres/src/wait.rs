//! Waits for a claim's grant: by a notification, with a poll behind it.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{Claim, Moment};

use crate::batch::{Answer, Step, Steps};
use crate::connection::Hearing;
use crate::options::Failover;

/// In milliseconds, the time between looks while notifications arrive. No claim ahead has a shorter TTL, so none
/// can come to the front and expire long before a look.
const SLOW: u64 = 1024;
/// Where none will arrive it is half of the time waited, within these bounds.
const QUICK: (u64, u64) = (8, 512);

/// Looks fall on multiples of a power of two since `epoch`, so that those of a client's waiters share a request.
fn next_look(epoch: Moment, began: Moment, now: Moment, hearing: Hearing) -> Moment {
    let millis = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(0);
    let period = match hearing {
        Hearing::Since(_) => SLOW,
        // Quick looks by a crowd would keep the server from letting their listeners in.
        Hearing::Pending => QUICK.1,
        Hearing::Deaf => 1 << (millis(now - began) / 2).clamp(QUICK.0, QUICK.1).ilog2(),
    };
    epoch + Duration::from_millis((millis(now - epoch) + 1).next_multiple_of(period))
}

pub(crate) async fn wait(steps: &Batcher<Steps>, claim: &Arc<Claim>, epoch: Moment) -> Result<()> {
    let Steps(store) = steps.carrier();
    tokio::select! {
        biased;
        () = poll_fn(|context| store.claims.poll_grant(claim.id(), context)) => {}
        polled = poll(steps, claim, epoch) => return polled,
    }
    if store.failover != Some(Failover::Synchronous) {
        return Ok(());
    }
    // A commit that was cancelled before the standby had it notifies all the same.
    store.claims.look_again(claim.id(), store.runtime.now());
    poll(steps, claim, epoch).await
}

/// Looks at the claim until it is granted or gone.
async fn poll(steps: &Batcher<Steps>, claim: &Arc<Claim>, epoch: Moment) -> Result<()> {
    let (Steps(store), id) = (steps.carrier(), claim.id());
    let (runtime, claims) = (&store.runtime, &store.claims);
    let (began, mut hearing) = (runtime.now(), store.listener.subscribe());
    // A claim that is placed by a deaf client asks for no notification.
    let listens = claims.look(id).is_some_and(|look| look.hearing != Hearing::Deaf);
    while let Some(look) = claims.look(id) {
        let (current, now) = (*hearing.borrow_and_update(), runtime.now());
        let current = if listens { current } else { Hearing::Deaf };
        // The grant may have come between the last look and the time from which every notification arrives.
        let missed = matches!(current, Hearing::Since(_)) && current != look.hearing;
        let due = if missed { now } else { look.due.min(next_look(epoch, began, now, current)) };
        tokio::select! {
            biased;
            _ = hearing.changed() => continue,
            () = runtime.sleep(due - now) => {}
        }
        match steps.place(claim, Step::Check(claim.clone())).await? {
            Answer::Present { sequence, look, .. } if claims.sequence(id) == Some(sequence) => {
                claims.placed(id, sequence, look);
            }
            _ => claims.forget(id),
        }
    }
    if claims.sequence(id).is_none() {
        claim.mark_removed();
    }
    Ok(())
}
