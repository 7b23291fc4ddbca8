//! Waits for a claim's grant: by a notification, with a poll behind it.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::{Batcher, News};
use leasehold_core::backend::{Claim, Moment};
use leasehold_core::{Error, Result};

use crate::batch::{Answer, Step, Steps};
use crate::listener::Hearing;
use crate::options::Failover;

/// In milliseconds, the time between looks while notifications arrive. No claim ahead has a shorter TTL, so none
/// can come to the front and expire long before a look.
const SLOW: u64 = 1024;
/// Where none will arrive it is half of the time waited, but at least this.
const QUICKEST: u64 = 8;
/// And at most this.
const UNHURRIED: u64 = 512;

/// Looks fall on multiples of a power of two since `epoch`, so that those of a client's waiters share a request.
fn next_look(epoch: Moment, began: Moment, now: Moment, hearing: Hearing) -> Moment {
    let millis = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(0);
    let period = match hearing {
        Hearing::Listening => SLOW,
        // Quick looks by a crowd would keep the server from letting their listeners in.
        Hearing::Pending => UNHURRIED,
        Hearing::Deaf => 1 << (millis(now - began) / 2).clamp(QUICKEST, UNHURRIED).ilog2(),
    };
    epoch + Duration::from_millis((millis(now - epoch) + 1).next_multiple_of(period))
}

pub(crate) async fn wait(steps: &Batcher<Steps>, claim: &Arc<Claim>, epoch: Moment) -> Result<()> {
    let Steps(store) = steps.carrier();
    let claims = &store.inbox.claims;
    let id = claim.id();
    let released = || Error::unavailable("the claim was released");
    let began = store.runtime.now();
    let _listening = store.listener.listen_for(id);
    loop {
        let seat = claims.with(id, |seat| *seat).ok_or_else(released)?;
        let Some(due) = seat.due else { return Ok(()) };
        let hearing = if seat.listens { store.listener.hearing() } else { Hearing::Deaf };
        claims.ask_at(id, due.min(next_look(epoch, began, store.runtime.now(), hearing)));
        match claims.wait(id, &store.runtime).await {
            News::Closed => return Err(released()),
            // A commit that was cancelled before the synchronous standby had it notifies all the same.
            News::Granted if store.failover != Some(Failover::Synchronous) => return Ok(()),
            News::Granted | News::Ask => {}
        }

        claims.asking(id);
        // If this look fails, the next call makes another at once.
        claims.with(id, |seat| seat.due = Some(began));
        match steps.place(claim, Step::Check(claim.clone()).into()).await? {
            Answer::Present { sequence, seat: found, .. } if claims.sequence(id) == Some(sequence) => {
                claims.with(id, |seat| seat.due = found.due);
            }
            _ => {
                claim.mark_removed();
                return Ok(());
            }
        }
    }
}
