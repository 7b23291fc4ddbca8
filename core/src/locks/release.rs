//! The end of a hold is a message to the client's thread, as its call was. So the caller's next call comes after it.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::{FusedFuture, join_all};
use tokio::sync::oneshot;

use crate::claim::first_lost;
use crate::route::HeldClaims;
use crate::runtime::{Moment, Runtime};
use crate::store::HeldClaim;
use crate::{Error, Result};

/// The claims of a hold that has ended.
pub(super) struct Release {
    pub(super) held: HeldClaims,
    /// When its minimum hold is over, if that is yet to come.
    pub(super) not_before: Option<Moment>,
}

impl Release {
    pub(super) fn post(self, runtime: &Runtime) {
        runtime.post_task(move || self.begin().map(drop));
    }

    /// The answer is whether the stores still had all the claims. It is an error at `answer_by`, and the release goes on.
    pub(super) fn post_for_answer(
        self,
        runtime: &Runtime,
        answer_by: Moment,
    ) -> impl Future<Output = Result<bool>> + Send + use<> {
        let (reply, replied) = oneshot::channel();
        let timer = runtime.clone();
        runtime.post_task(move || {
            let release = self.begin().fuse();
            async move {
                let mut release = pin!(release);
                let _ = reply.send(timer.timeout(answer_by - timer.now(), &mut release).await);
                if !release.is_terminated() {
                    let _ = release.await;
                }
            }
        });
        replied.map(|answer| answer.unwrap_or_else(|_| Err(Error::closed())))
    }

    /// Without a minimum hold, the lines are told before this returns.
    fn begin(self) -> impl Future<Output = Result<bool>> + Send {
        let Some((held, not_before)) = self.held.first().zip(self.not_before) else {
            return release_all(self.held).left_future();
        };
        let runtime = held.store.runtime.clone();
        let later = async move {
            let claims: Vec<_> = self.held.iter().map(|held| &held.claim).collect();
            runtime.within(not_before - runtime.now(), first_lost(claims).map(drop)).await;
            release_all(self.held).await
        };
        later.boxed().right_future()
    }
}

/// Of the answers, a claim that was gone is the most telling, then an error.
fn release_all(held: HeldClaims) -> impl Future<Output = Result<bool>> + Send {
    join_all(held.into_iter().map(HeldClaim::release)).map(|answers| {
        if answers.iter().any(|answer| matches!(answer, Ok(false))) {
            return Ok(false);
        }
        answers.into_iter().find(Result::is_err).unwrap_or(Ok(true))
    })
}
