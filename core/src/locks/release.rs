//! The end of a hold is a message to the client's thread, as its call was. So the caller's next call comes after it.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::claim::first_lost;
use crate::route::HeldClaims;
use crate::runtime::{Moment, Runtime};
use crate::store::{HeldClaim, LeavingClaim};
use crate::{Error, Result};

/// The claims of a hold that has ended.
pub(super) struct Release {
    pub(super) held: HeldClaims,
    /// When its minimum hold is over, if that is yet to come.
    pub(super) not_before: Option<Moment>,
}

type LeavingClaims = SmallVec<[LeavingClaim; 1]>;

/// A release that the client's thread has begun.
enum Begun {
    /// The lines have been told, and the stores are next.
    Leaving(LeavingClaims),
    /// Nothing happens until the minimum hold is over.
    KeptUntil(Moment, HeldClaims),
}

impl Release {
    pub(super) fn post(self, runtime: &Runtime) {
        runtime.post_task(move || self.begin().finish().map(drop));
    }

    /// The answer is whether the stores still had all the claims. It is an error at `answer_by`, and the release goes on.
    pub(super) fn post_for_answer(
        self,
        runtime: &Runtime,
        answer_by: Moment,
    ) -> impl Future<Output = Result<bool>> + Send + use<> {
        let (reply, replied) = oneshot::channel();
        let clock = runtime.clone();
        runtime.post_task(move || {
            let begun = self.begin();
            async move {
                let limit = answer_by - clock.now();
                let mut release = pin!(begun.finish());
                match timeout(limit, &mut release).await {
                    Ok(answer) => drop(reply.send(answer)),
                    Err(_) => {
                        let _ = reply.send(Err(Error::no_answer_within(limit)));
                        let _ = release.await;
                    }
                }
            }
        });
        replied.map(|answer| answer.unwrap_or_else(|_| Err(Error::closed())))
    }

    /// Without a minimum hold, the lines are told before this returns.
    fn begin(self) -> Begun {
        match self.not_before {
            Some(not_before) => Begun::KeptUntil(not_before, self.held),
            None => Begun::Leaving(let_go_of_all(self.held)),
        }
    }
}

impl Begun {
    /// Has the stores release the claims.
    async fn finish(self) -> Result<bool> {
        let mut leaving = match self {
            Self::Leaving(leaving) => leaving,
            Self::KeptUntil(not_before, held) => Box::pin(keep_until(not_before, held)).await,
        };
        if leaving.len() == 1 {
            leaving.remove(0).release().await
        } else {
            Box::pin(release_all(leaving)).await
        }
    }
}

fn let_go_of_all(held: HeldClaims) -> LeavingClaims {
    held.into_iter().filter_map(|mut held| held.let_go()).collect()
}

async fn keep_until(not_before: Moment, held: HeldClaims) -> LeavingClaims {
    if let Some(HeldClaim { store, .. }) = held.first() {
        let claims: Vec<_> = held.iter().map(|held| &held.claim).collect();
        store.runtime.within(not_before - store.runtime.now(), first_lost(claims).map(drop)).await;
    }
    let_go_of_all(held)
}

/// Of the answers, a claim that was gone is the most telling, then an error.
async fn release_all(leaving: LeavingClaims) -> Result<bool> {
    let answers = join_all(leaving.into_iter().map(LeavingClaim::release)).await;
    if answers.iter().any(|answer| matches!(answer, Ok(false))) {
        return Ok(false);
    }
    answers.into_iter().find(Result::is_err).unwrap_or(Ok(true))
}
