//! How a claim is taken out of the store.

use std::sync::Arc;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;

use super::{Event, Store};
use crate::claim::Claim;
use crate::claim::life::{self, Order};
use crate::health::{self, outage};
use crate::scheduler::Priority;
use crate::{Error, Result};

/// A claim that its line has let go, and that the store has yet to release.
#[must_use]
pub(crate) struct LeavingClaim {
    pub(super) store: Arc<Store>,
    pub(super) claim: Arc<Claim>,
    /// It was held until now, so a store that does not have it has lost data.
    pub(super) should_be_stored: bool,
}

impl LeavingClaim {
    /// Releases it, again and again for as long as that is of use. The answer is `false` if the store no longer had it.
    ///
    /// Poll it on the client's thread, and to its end.
    pub(crate) async fn release(self) -> Result<bool> {
        let (answer, is_gone) = self.release_once().await;
        if self.should_be_stored && matches!(answer, Ok(false)) && self.claim.is_valid() {
            self.claim.report_vanished();
        }
        self.store.handle_event(&self.claim.name, Event::ReleaseTried);
        if is_gone { answer } else { Box::pin(self.repeat_release()).await }
    }

    pub(super) fn release_in_background(self) {
        self.store.runtime.clone().spawn(self.release().map(drop));
    }

    async fn repeat_release(&self) -> Result<bool> {
        let longest = self.store.policy.short_pause();
        let backoff = ExponentialBuilder::new().with_min_delay(longest / 8).with_max_delay(longest);
        let mut pauses = backoff.without_max_times().with_jitter().build();
        loop {
            self.store.runtime.sleep(pauses.next().unwrap_or(longest)).await;
            match self.release_once().await {
                (Ok(false), _) => {
                    return Err(Error::unavailable(
                        "the lock is free, but the answer to its release was lost, so it is unknown whether the \
                         store still had it until then",
                    ));
                }
                (answer, true) => return answer,
                (_, false) => {}
            }
        }
    }

    /// Returns the store's answer, and whether nothing more is to be sent for the claim.
    async fn release_once(&self) -> (Result<bool>, bool) {
        let Self { store, claim, .. } = self;
        let dispatcher = &store.dispatcher;
        let partition = dispatcher.partition(claim.name());
        let permit = partition.permits.permit(Priority::Release, None).await;
        let answer = dispatcher.bounded(async { dispatcher.backend()?.release(claim).await }).await;
        drop(permit);
        let failure = outage(&answer);
        let answered = failure.is_none();
        let (life, order) = claim.advance(life::Event::Released { answered });
        // A backend answers the release of a claim that it never sent without asking the store.
        if !answered || life.lease().is_some() {
            partition.handle_event(health::Event::Upkeep(failure));
        }
        let is_gone = order != Some(Order::Release);
        if is_gone {
            store.state.lock().forget(claim);
        }
        (answer, is_gone)
    }
}
