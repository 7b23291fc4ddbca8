//! No more than N guards hold an N-permit lock, and where clients disagree the smallest N applies.

use futures_util::future::try_join_all;
use leasehold::{ErrorKind, Guard, Locks, Mode};

use super::tool;
use crate::Fault;
use crate::check::{Checked, ensure, refused};
use crate::ledger::Ledger;
use crate::stage::{NAME, Stage, expiry};

list!("semaphore":
    a_dead_holders_permit_goes_to_a_waiter[Permits, Link],
    a_dead_holder_knows_first_and_gives_way[Permits, Link],
    losing_one_permit_spares_the_other[Permits],
    any_holders_release_admits_one_waiter[Permits, Fair],
    simultaneous_releases_admit_as_many_waiters[Permits],
    a_holders_smaller_count_binds_later_clients[Permits],
    a_clients_own_smaller_count_binds_it[Permits],
    waiters_enter_when_a_smaller_count_far_ahead_leaves[Permits, Fair],
    a_cancelled_waiter_leaves_no_claim[Permits],
    holders_never_outnumber_the_permits[Permits],
    no_permits_at_all_are_refused,
);

async fn permit(locks: &Locks, count: u32) -> Checked<Option<Guard>> {
    Ok(locks.request(NAME).permits(count).try_acquire().await?)
}

/// Takes a permit of each count in turn.
async fn fill(locks: &Locks, counts: &[u32]) -> Checked<Vec<Guard>> {
    let mut guards = Vec::new();
    for &count in counts {
        guards.push(permit(locks, count).await?.ok_or("a free permit was refused")?);
    }
    Ok(guards)
}

async fn any_holders_release_admits_one_waiter(stage: &Stage) -> Checked {
    let (locks, mut holders) = (stage.client().await?, fill(&stage.rival, &[3, 3, 3]).await?);
    ensure!(permit(&locks, 3).await?.is_none(), "a fourth of three permits was granted");
    // The farthest holder, one in the middle, and the nearest.
    for leaver in 0..3 {
        let next = stage.waiter(&locks, Mode::Permits(3)).await?;
        let later = stage.waiter(&locks, Mode::Permits(3)).await?;
        holders.remove(leaver).release().await?;
        holders.push(next.woken().await?);
        later.keeps_waiting("every permit is taken").await?;
        later.cancel().await;
        stage.settles_at(NAME, 3).await?;
    }
    Ok(())
}

async fn simultaneous_releases_admit_as_many_waiters(stage: &Stage) -> Checked {
    let (holders, mut waiters) = (fill(&stage.rival, &[3, 3, 3]).await?, Vec::new());
    for locks in stage.clients(3).await? {
        waiters.push(stage.waiter(&locks, Mode::Permits(3)).await?);
    }
    try_join_all(holders.into_iter().map(Guard::release)).await?;
    try_join_all(waiters.into_iter().map(|waiter| waiter.woken())).await.map(drop)
}

async fn a_holders_smaller_count_binds_later_clients(stage: &Stage) -> Checked {
    let _holders = fill(&stage.rival, &[2, 5]).await?;
    ensure!(permit(&stage.client().await?, 5).await?.is_none(), "a holder that allows two has two others");
    Ok(())
}

async fn a_clients_own_smaller_count_binds_it(stage: &Stage) -> Checked {
    let (locks, _holders) = (stage.client().await?, fill(&stage.rival, &[5, 5]).await?);
    ensure!(permit(&locks, 2).await?.is_none(), "a client that allows two holders became the third");
    ensure!(permit(&locks, 3).await?.is_some(), "a client that allows three holders was not the third");
    Ok(())
}

/// The claim that binds the last waiter is not among the two just ahead of it.
async fn waiters_enter_when_a_smaller_count_far_ahead_leaves(stage: &Stage) -> Checked {
    let (locks, mut holders) = (stage.client().await?, fill(&stage.rival, &[2, 9]).await?);
    let mut waiters = Vec::new();
    for _ in 0..4 {
        waiters.push(stage.waiter(&locks, Mode::Permits(9)).await?);
    }
    holders.remove(0).release().await?;
    try_join_all(waiters.into_iter().map(|waiter| waiter.woken())).await.map(drop)
}

async fn holders_never_outnumber_the_permits(stage: &Stage) -> Checked {
    let (ledger, clients) = (Ledger::default(), stage.clients(3).await?);
    let modes = [2, 3, 3, 2, 3, 3].map(Mode::Permits);
    let contenders = clients.iter().cycle().zip(modes).map(|(locks, mode)| ledger.contend(locks, mode, 6));
    try_join_all(contenders).await.map(drop)
}

async fn a_dead_holders_permit_goes_to_a_waiter(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let dead = permit(&locks, 2).await?.ok_or("a free permit was refused")?;
    let live = permit(&stage.rival, 2).await?.ok_or("a free permit was refused")?;
    let waiter = stage.waiter(&stage.rival, Mode::Permits(2)).await?;
    link.inject(Fault::Silence);
    let _next = waiter.granted_within(expiry(dead.ttl())).await?;
    ensure!(!dead.is_held(), "three guards report that they hold one of two permits");
    stage.is_held(&live).await
}

async fn no_permits_at_all_are_refused(stage: &Stage) -> Checked {
    let attempt = stage.rival.request(NAME).permits(0).acquire().await;
    refused(ErrorKind::InvalidInput, "a semaphore of no permits", attempt).map(drop)
}

async fn a_cancelled_waiter_leaves_no_claim(stage: &Stage) -> Checked {
    tool::a_cancelled_waiter_leaves_no_claim(stage, Mode::Permits(2)).await
}

async fn a_dead_holder_knows_first_and_gives_way(stage: &Stage) -> Checked {
    tool::a_dead_holder_knows_first_and_gives_way(stage, Mode::Permits(2)).await
}

async fn losing_one_permit_spares_the_other(stage: &Stage) -> Checked {
    tool::losing_one_claim_spares_the_other_holder(stage, Mode::Permits(2)).await
}
