//! Two guards in conflicting modes never both report that they hold a lock.

use futures_util::future::try_join_all;
use leasehold::Mode;

use crate::check::{Checked, ensure};
use crate::ledger::Ledger;
use crate::stage::{NAME, Stage};

list!("exclusion":
    a_held_lock_is_busy_until_it_is_released,
    a_client_does_not_get_its_own_lock_twice,
    clients_never_overlap,
    tasks_that_share_a_client_never_overlap,
    one_of_many_first_tries_wins,
    another_process_is_excluded[Process],
);

async fn a_held_lock_is_busy_until_it_is_released(stage: &Stage) -> Checked {
    let guard = stage.client().await?.lock(NAME).await?;
    ensure!(guard.name() == NAME && guard.mode() == Mode::Exclusive, "the guard describes another lock");
    stage.is_held(&guard).await?;
    let waiter = stage.waiter(&stage.rival, Mode::Exclusive).await?;
    waiter.keeps_waiting("the lock is held").await?;
    guard.release().await?;
    ensure!(waiter.granted().await?.is_held(), "a new guard does not hold its lock");
    Ok(())
}

async fn a_client_does_not_get_its_own_lock_twice(stage: &Stage) -> Checked {
    let guard = stage.rival.lock(NAME).await?;
    stage.is_held(&guard).await?;
    // The refused try must not have taken the holder's claim with it.
    ensure!(stage.client().await?.try_lock(NAME).await?.is_none(), "a refused try freed the lock");
    Ok(())
}

async fn clients_never_overlap(stage: &Stage) -> Checked {
    let (ledger, clients) = (Ledger::default(), stage.clients(4).await?);
    try_join_all(clients.iter().map(|locks| ledger.contend(locks, Mode::Exclusive, 8))).await.map(drop)
}

async fn tasks_that_share_a_client_never_overlap(stage: &Stage) -> Checked {
    let ledger = Ledger::default();
    try_join_all((0..20).map(|_| ledger.contend(&stage.rival, Mode::Exclusive, 2))).await.map(drop)
}

/// In a namespace that nobody has used, so the clients also race to set it up.
async fn one_of_many_first_tries_wins(stage: &Stage) -> Checked {
    let clients = try_join_all((0..5).map(|_| stage.open(stage.beside("-new")))).await?;
    let tries = try_join_all(clients.iter().map(|locks| locks.try_lock(NAME))).await?;
    let winners = tries.iter().flatten().count();
    // Without a queue, contenders can split the vote.
    ensure!(winners == 1 || winners == 0 && !stage.guarantees.fair, "{winners} of 5 tries got a free lock");
    Ok(())
}

async fn another_process_is_excluded(stage: &Stage) -> Checked {
    let mut holder = stage.holder(stage.brief()).await?;
    stage.is_taken(NAME).await?;
    ensure!(holder.status().await?.held, "the other process lost its lock");
    Ok(())
}
