//! A request that was applied but not answered, or applied late, ends as one claim or none.

use leasehold::{ErrorKind, Guard, Mode};
use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, MOMENT, ensure, refused, soon, until};
use crate::stage::{NAME, Stage, Waiter, expiry, regain};

list!("lost_replies":
    an_acquire_that_arrives_again_after_the_release_is_gone_within_the_ttl[Link],
    an_acquire_that_arrives_twice_makes_one_claim[Link],
    an_unanswered_acquire_makes_one_claim[Link],
    an_unanswered_waiter_has_one_place_in_the_queue[Link, Fair],
    an_unanswered_release_frees_the_lock_and_is_no_loss[Link],
);

async fn an_unanswered_acquire_makes_one_claim(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    stage.settles_at(NAME, 0).await?;
    link.inject(Fault::DropReplies);
    let call = Waiter::start(async move { locks.lock(NAME).await });
    stage.placed_or_stuck(1).await?;
    link.heal();
    let guard = call.granted().await?;
    stage.is_held(&guard).await?;
    stage.settles_at(NAME, 1).await?;
    guard.release().await?;
    stage.is_freed(NAME).await
}

async fn an_unanswered_waiter_has_one_place_in_the_queue(stage: &Stage) -> Checked {
    let guard = stage.rival.lock(NAME).await?;
    let (locks, link) = stage.linked(stage.lasting()).await?;
    link.inject(Fault::DropReplies);
    let first = Waiter::start(async move { locks.lock(NAME).await });
    stage.placed_or_stuck(2).await?;
    link.heal();
    stage.queue_settles().await?;
    let second = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    sleep(MOMENT * 3).await;
    let claims = stage.claims(NAME).await?;
    ensure!(claims == 3, "a holder and two waiters have {claims} claims");
    guard.release().await?;
    first.granted().await?.release().await?;
    second.granted().await?.release().await?;
    stage.settles_at(NAME, 0).await
}

async fn an_unanswered_release_frees_the_lock_and_is_no_loss(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let guard = locks.lock(NAME).await?;
    link.inject(Fault::DropReplies);
    let release = Waiter::start(guard.release());
    // Before the next claim joins: a store may refuse a release that it has overtaken, and that takes a reply.
    stage.settles_at(NAME, 0).await?;
    let next = soon("the lock after an unanswered release", stage.rival.lock(NAME)).await??;
    link.heal();
    if let failed @ Err(_) = release.outcome().await? {
        refused(ErrorKind::Unavailable, "an unanswered release", failed)?;
    }
    sleep(MOMENT).await;
    stage.is_held(&next).await
}

/// Takes the lock by a retry, while the first request is still under way.
async fn overtake(locks: &leasehold::Locks, link: &dyn crate::Link) -> Checked<Guard> {
    link.inject(Fault::StallRequests);
    regain(locks, NAME).await
}

async fn an_acquire_that_arrives_twice_makes_one_claim(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = overtake(&locks, &*link).await?;
    link.heal();
    sleep(MOMENT).await;
    until(expiry(guard.ttl()), "one claim to remain", async || Ok(stage.claims(NAME).await? == 1)).await?;
    stage.is_held(&guard).await?;
    guard.release().await?;
    stage.is_freed(NAME).await
}

/// The client goes on to hold another lock, which keeps a shared lease alive.
async fn an_acquire_that_arrives_again_after_the_release_is_gone_within_the_ttl(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    overtake(&locks, &*link).await?.release().await?;
    let other = regain(&locks, "other").await?;
    link.heal();
    sleep(MOMENT).await;
    until(expiry(other.ttl()), "a late claim to go", async || Ok(stage.claims(NAME).await? == 0)).await
}
