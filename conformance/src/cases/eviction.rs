//! An evicted claim's guard has ended before the next is granted. That holds for a waiter too.

use std::future::pending;

use leasehold::{Loss, Mode, Outcome, Token};
use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, MOMENT, ensure, soon};
use crate::stage::{NAME, Stage, Waiter, rises};

list!("eviction":
    a_holder_that_keeps_its_guard_is_lost_before_the_next_grant,
    a_holder_that_hears_nothing_is_lost_before_the_next_grant[Link],
    evicted_work_is_dropped_before_the_next_grant,
    an_evicted_waiter_is_not_handed_the_lock[Fair],
    a_waiter_that_is_evicted_as_its_turn_comes_is_no_second_holder[Fair],
    it_spares_the_other_reader_and_the_other_locks[Shared],
    an_old_token_evicts_nobody,
    no_eviction_is_taken_for_a_loss_of_data,
);

fn start_eviction(stage: &Stage, token: Token) -> Waiter<bool> {
    let operator = stage.rival.clone();
    Waiter::start(async move { operator.evict(NAME, token).await })
}

async fn evict(stage: &Stage, token: Token) -> Checked {
    ensure!(start_eviction(stage, token).granted().await?, "the claim with token {token} was not found");
    let claims = stage.rival.inspect(NAME).await?;
    ensure!(claims.iter().all(|claim| claim.token != token), "an evicted claim is still listed");
    Ok(())
}

/// The token of the claim directly behind the holder's.
async fn second_token(stage: &Stage) -> Checked<Token> {
    Ok(stage.rival.inspect(NAME).await?.get(1).ok_or("the waiter is not listed")?.token)
}

async fn a_holder_that_keeps_its_guard_is_lost_before_the_next_grant(stage: &Stage) -> Checked {
    let guard = stage.open(stage.brief()).await?.lock(NAME).await?;
    let waiter = stage.waiter(&stage.client().await?, Mode::Exclusive).await?;
    let eviction = start_eviction(stage, guard.token());
    let next = waiter.granted().await?;
    ensure!(guard.loss() == Some(Loss::Removed), "at the next grant, the loss is {:?}", guard.loss());
    ensure!(eviction.granted().await?, "the holder's claim was not found");
    rises(guard.token(), next.token())
}

async fn a_holder_that_hears_nothing_is_lost_before_the_next_grant(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    link.inject(Fault::Silence);
    let eviction = start_eviction(stage, guard.token());
    let _next = stage.succeed(&guard).await?;
    eviction.granted().await.map(drop)
}

async fn evicted_work_is_dropped_before_the_next_grant(stage: &Stage) -> Checked {
    let guard = stage.open(stage.brief()).await?.lock(NAME).await?;
    let token = guard.token();
    let run = Waiter::start(async move { Ok(guard.run(pending::<()>()).await) });
    let waiter = stage.waiter(&stage.client().await?, Mode::Exclusive).await?;
    let _eviction = start_eviction(stage, token);
    let _next = waiter.granted().await?;
    ensure!(!run.is_waiting(), "evicted work runs on beside the next holder");
    let outcome = run.granted().await?;
    ensure!(outcome == Outcome::Cancelled(Loss::Removed), "evicted work ended as {outcome:?}");
    Ok(())
}

/// Its client could pass the lock on without asking the store.
async fn an_evicted_waiter_is_not_handed_the_lock(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let first = locks.lock(NAME).await?;
    let evicted = stage.waiter(&locks, Mode::Exclusive).await?;
    let next = stage.waiter(&stage.client().await?, Mode::Exclusive).await?;
    evict(stage, second_token(stage).await?).await?;
    drop(first);
    let next = next.granted().await?;
    evicted.keeps_waiting("it was evicted, and another holds the lock").await?;
    next.release().await?;
    evicted.granted().await.map(drop)
}

/// The waiter may get the lock before its client hears of the eviction, and then loses it as a holder.
async fn a_waiter_that_is_evicted_as_its_turn_comes_is_no_second_holder(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let first = locks.lock(NAME).await?;
    let evicted = stage.waiter(&locks, Mode::Exclusive).await?;
    let next = stage.waiter(&stage.client().await?, Mode::Exclusive).await?;
    let _eviction = start_eviction(stage, second_token(stage).await?);
    sleep(MOMENT / 6).await;
    drop(first);
    let next = next.granted().await?;
    if !evicted.is_waiting() {
        ensure!(!evicted.granted().await?.is_held(), "an evicted waiter holds the lock beside the next");
    }
    stage.is_held(&next).await
}

async fn it_spares_the_other_reader_and_the_other_locks(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let other = locks.lock("other").await?;
    let kept = locks.request(NAME).shared().acquire().await?;
    let lost = locks.request(NAME).shared().acquire().await?;
    evict(stage, lost.token()).await?;
    ensure!(!lost.is_held(), "a guard is held after its eviction has returned");
    stage.is_held(&kept).await?;
    stage.is_held(&other).await
}

async fn an_old_token_evicts_nobody(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let old = locks.lock(NAME).await?.token();
    let guard = locks.lock(NAME).await?;
    ensure!(!soon("an eviction", stage.rival.evict(NAME, old)).await??, "an old token evicted a claim");
    sleep(guard.ttl() / 2).await;
    stage.is_held(&guard).await
}

async fn no_eviction_is_taken_for_a_loss_of_data(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let asked = locks.lock(NAME).await?;
    evict(stage, asked.token()).await?;
    let removed = locks.lock(NAME).await?;
    stage.evict(NAME, removed.token()).await?;
    soon("the holder to notice its eviction", removed.lost()).await?;
    ensure!(locks.try_lock("other").await?.is_some(), "a free lock is busy");
    ensure!(stage.rival.pauses().await?.is_empty(), "an eviction has paused the namespace");
    Ok(())
}
