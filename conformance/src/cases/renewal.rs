//! A watchdog keeps a lock for as long as its guard lives.

use futures_util::future::try_join_all;
use leasehold::Mode;
use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, LEEWAY, ensure, within};
use crate::stage::{NAME, Stage, outage, regain, rises};

list!("renewal":
    renewal_works_again_after_a_loss[Link],
    a_lock_outlasts_its_ttl,
    a_lock_is_kept_while_the_runtime_is_blocked,
    a_holder_that_is_out_of_file_descriptors_keeps_its_lock[Process],
    a_waiter_keeps_its_place_beyond_its_ttl[Fair],
    a_cut_of_a_quarter_ttl_loses_nothing[Link],
    a_silence_of_a_quarter_ttl_loses_nothing[Link],
    lost_renewal_replies_lose_none_of_many_locks[Link],
    a_renewal_never_puts_a_removed_claim_back,
    a_lock_taken_after_an_idle_time_is_renewed,
);

async fn a_lock_outlasts_its_ttl(stage: &Stage) -> Checked {
    let guard = stage.open(stage.brief()).await?.lock(NAME).await?;
    for _ in 0..4 {
        sleep(guard.ttl() / 2).await;
        stage.is_held(&guard).await?;
    }
    Ok(guard.release().await?)
}

async fn a_lock_is_kept_while_the_runtime_is_blocked(stage: &Stage) -> Checked {
    let guard = stage.open(stage.brief()).await?.lock(NAME).await?;
    // A case's runtime has this one thread.
    std::thread::sleep(guard.ttl() * 2);
    stage.is_held(&guard).await
}

/// Keeping a lock needs no connection that its grant did not.
async fn a_holder_that_is_out_of_file_descriptors_keeps_its_lock(stage: &Stage) -> Checked {
    let mut holder = stage.holder(stage.brief()).await?;
    let ttl = holder.use_up_descriptors().await?.ttl;
    sleep(ttl * 2).await;
    ensure!(holder.status().await?.held, "a holder that could open no connection lost its lock");
    stage.is_taken(NAME).await
}

async fn a_waiter_keeps_its_place_beyond_its_ttl(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let ttl = locks.lock("probe").await?.ttl();
    let guard = stage.rival.lock(NAME).await?;
    let first = stage.waiter(&locks, Mode::Exclusive).await?;
    let second = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    sleep(ttl * 2).await;
    guard.release().await?;
    let _guard = first.granted().await?;
    second.keeps_waiting("an earlier waiter holds the lock").await
}

async fn rides_out(stage: &Stage, fault: Fault) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let (held, awaited) = (locks.lock("held").await?, stage.rival.lock(NAME).await?);
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    outage(&*link, fault, held.ttl() / 4);
    sleep(held.ttl()).await;
    stage.is_held(&held).await?;
    awaited.release().await?;
    stage.is_held(&waiter.granted().await?).await
}

async fn a_cut_of_a_quarter_ttl_loses_nothing(stage: &Stage) -> Checked {
    rides_out(stage, Fault::Cut).await
}

async fn a_silence_of_a_quarter_ttl_loses_nothing(stage: &Stage) -> Checked {
    rides_out(stage, Fault::Silence).await
}

async fn lost_renewal_replies_lose_none_of_many_locks(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let names: Vec<_> = (0..20).map(|index| format!("lock/{index}")).collect();
    let guards = try_join_all(names.iter().map(|name| locks.lock(name))).await?;
    let ttl = locks.lock(NAME).await?.ttl();
    // Renewals are at most this far apart, so one of them fails.
    outage(&*link, Fault::DropReplies, ttl / 4);
    sleep(ttl + ttl / 2).await;
    try_join_all(guards.iter().map(|guard| stage.is_held(guard))).await.map(drop)
}

async fn renewal_works_again_after_a_loss(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let lost = locks.lock(NAME).await?;
    link.inject(Fault::Cut);
    within(lost.ttl() + LEEWAY, "the loss", lost.lost()).await?;
    link.heal();
    let guard = regain(&locks, NAME).await?;
    rises(lost.token(), guard.token())?;
    sleep(guard.ttl() * 3).await;
    stage.is_held(&guard).await
}

async fn a_renewal_never_puts_a_removed_claim_back(stage: &Stage) -> Checked {
    let guard = stage.open(stage.brief()).await?.lock(NAME).await?;
    stage.evict(NAME, guard.token()).await?;
    for _ in 0..4 {
        sleep(guard.ttl() / 6).await;
        ensure!(stage.claims(NAME).await? == 0, "an evicted claim came back");
    }
    Ok(())
}

/// The watchdog rests when it has had nothing to renew for a TTL, and a shared lease ends.
async fn a_lock_taken_after_an_idle_time_is_renewed(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let ttl = locks.lock(NAME).await?.ttl();
    sleep(ttl * 2).await;
    let guard = locks.lock(NAME).await?;
    sleep(ttl + ttl / 4).await;
    stage.is_held(&guard).await
}
