//! A dead client's claims vanish, and a live client works again by itself.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::{ErrorKind, Mode};
use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, LEEWAY, ensure, refused, until, within};
use crate::stage::{NAME, Stage, expiry, regain, rises};

list!("recovery":
    one_silent_endpoint_costs_under_eight_seconds[Link, SpareEndpoint],
    a_client_works_again_after_a_long_silence[Link],
    a_client_that_starts_in_an_outage_works_after_it[Link],
    a_killed_holders_lock_is_freed[Process],
    all_of_a_dead_clients_locks_are_freed[Link],
    dead_waiters_vanish_together_and_not_in_turn[Link],
    a_dead_waiter_is_not_granted_the_lock[Link],
    a_waiter_whose_claim_expired_is_never_granted_on_it[Link],
);

async fn a_killed_holders_lock_is_freed(stage: &Stage) -> Checked {
    let mut holder = stage.holder(stage.brief()).await?;
    let waiter = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    let status = holder.status().await?;
    holder.kill().await?;
    rises(status.token, waiter.granted_within(expiry(status.ttl)).await?.token())
}

async fn all_of_a_dead_clients_locks_are_freed(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guards = try_join_all(["a", "b", "c", "d", "e"].map(|name| locks.lock(name))).await?;
    link.inject(Fault::Silence);
    try_join_all(guards.iter().map(|guard| stage.succeed(guard))).await.map(drop)
}

async fn dead_waiters_vanish_together_and_not_in_turn(stage: &Stage) -> Checked {
    let doomed = try_join_all((0..4).map(|_| stage.linked(stage.brief()))).await?;
    let guard = doomed[0].0.lock(NAME).await?;
    for (locks, _) in &doomed[1..] {
        stage.waiter(locks, Mode::Exclusive).await?;
    }
    let survivor = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    doomed.iter().for_each(|(_, link)| link.inject(Fault::Silence));
    survivor.granted_within(expiry(guard.ttl())).await.map(drop)
}

/// The lock is freed late in the dead waiter's lease, which a grant must not start anew.
async fn a_dead_waiter_is_not_granted_the_lock(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let ttl = locks.lock("probe").await?.ttl();
    let guard = stage.rival.lock(NAME).await?;
    stage.waiter(&locks, Mode::Exclusive).await?;
    link.inject(Fault::Silence);
    let gone = async || Ok(stage.claims(NAME).await? == 1);
    until(expiry(ttl), "a dead waiter's claim to expire", gone).await?;
    guard.release().await?;
    within(ttl * 2 / 3, "a lock whose only waiter is dead", stage.rival.lock(NAME)).await??.release().await?;
    Ok(())
}

async fn a_waiter_whose_claim_expired_is_never_granted_on_it(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let ttl = locks.lock("probe").await?.ttl();
    let first = stage.rival.lock(NAME).await?;
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    link.inject(Fault::Cut);
    until(expiry(ttl), "a dead waiter's claim to expire", async || Ok(stage.claims(NAME).await? == 1))
        .await?;
    first.release().await?;
    let second = stage.rival.lock(NAME).await?;
    let token = second.token();
    link.heal();
    sleep(ttl / 3).await;
    let early = !waiter.is_waiting();
    second.release().await?;
    // It may fail, or join the queue anew.
    match waiter.outcome().await? {
        Ok(guard) => {
            ensure!(!early, "a waiter whose claim had expired was granted a held lock");
            rises(token, guard.token())
        }
        failed => refused(ErrorKind::Unavailable, "a wait through a long outage", failed).map(drop),
    }
}

async fn a_client_works_again_after_a_long_silence(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    link.inject(Fault::Silence);
    stage.succeed(&guard).await?.release().await?;
    sleep(guard.ttl() / 2).await;
    link.heal();
    stage.is_held(&regain(&locks, NAME).await?).await
}

async fn a_client_that_starts_in_an_outage_works_after_it(stage: &Stage) -> Checked {
    let (locks, link) = stage.unconnected(stage.lasting()).await?;
    link.inject(Fault::Cut);
    let attempt = locks.request(NAME).wait(Duration::from_secs(2)).acquire().await;
    refused(ErrorKind::Unavailable, "a lock over a cut link", attempt)?;
    link.heal();
    stage.is_held(&regain(&locks, NAME).await?).await
}

async fn one_silent_endpoint_costs_under_eight_seconds(stage: &Stage) -> Checked {
    let (locks, link) = stage.unconnected(stage.lasting()).await?;
    link.inject(Fault::SilenceFirstEndpoint);
    let cycles = async {
        for name in ["a", "b", "c", "d", "e", "f"] {
            locks.lock(name).await?.release().await?;
        }
        Ok(())
    };
    within(Duration::from_secs(8) + LEEWAY, "six locks beside a silent endpoint", cycles).await?
}
