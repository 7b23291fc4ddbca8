//! An owner can take a lock that it has, and the lock ends with its last guard.

use leasehold::ErrorKind;
use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, MOMENT, ensure, refused, soon};
use crate::stage::{NAME, Stage, rises};

list!("reentry":
    a_dead_owner_loses_every_guard[Link],
    a_lost_lock_is_not_entered_again,
    the_lock_ends_with_the_last_guard,
    other_owners_and_plain_calls_are_excluded,
    an_owners_waiting_task_shares_its_grant,
    tasks_that_are_granted_together_share_one_permit[Permits],
    a_cancelled_task_leaves_the_owners_other_task_waiting,
);

async fn the_lock_ends_with_the_last_guard(stage: &Stage) -> Checked {
    let owner = stage.client().await?.owner();
    let outer = owner.lock(NAME).await?;
    let inner = owner.clone().try_lock(NAME).await?.ok_or("an owner was refused its own lock")?;
    let token = inner.token();
    ensure!(outer.token() == token, "a re-entry has another token");
    outer.release().await?;
    sleep(MOMENT).await;
    stage.is_held(&inner).await?;
    inner.release().await?;
    stage.is_freed(NAME).await?;
    rises(token, owner.lock(NAME).await?.token())
}

async fn other_owners_and_plain_calls_are_excluded(stage: &Stage) -> Checked {
    let guard = stage.rival.owner().lock(NAME).await?;
    ensure!(stage.rival.owner().try_lock(NAME).await?.is_none(), "two owners share a lock");
    stage.is_held(&guard).await
}

async fn an_owners_waiting_task_shares_its_grant(stage: &Stage) -> Checked {
    let (owner, guard) = (stage.client().await?.owner(), stage.rival.lock(NAME).await?);
    let call = |owner: leasehold::Owner| stage.enqueue(NAME, async move { owner.lock(NAME).await });
    let (first, second) = (call(owner.clone()).await?, call(owner).await?);
    guard.release().await?;
    let (first, second) = (first.granted().await?, second.granted().await?);
    ensure!(first.token() == second.token(), "an owner's tasks have two tokens");
    stage.settles_at(NAME, 1).await
}

async fn a_cancelled_task_leaves_the_owners_other_task_waiting(stage: &Stage) -> Checked {
    let (owner, guard) = (stage.client().await?.owner(), stage.rival.lock(NAME).await?);
    let call = |owner: leasehold::Owner| stage.enqueue(NAME, async move { owner.lock(NAME).await });
    let (first, second) = (call(owner.clone()).await?, call(owner).await?);
    first.cancel().await;
    second.keeps_waiting("another client holds the lock").await?;
    guard.release().await?;
    second.granted().await?.release().await?;
    stage.is_freed(NAME).await
}

async fn a_lost_lock_is_not_entered_again(stage: &Stage) -> Checked {
    let owner = stage.open(stage.brief()).await?.owner();
    let (outer, inner) = (owner.lock(NAME).await?, owner.lock(NAME).await?);
    stage.evict(NAME, outer.token()).await?;
    soon("the owner to notice its eviction", inner.lost()).await?;
    ensure!(!outer.is_held(), "one guard of a lost lock is held");
    refused(ErrorKind::Lost, "the re-entry of a lost lock", owner.lock(NAME).await)?;
    let token = outer.token();
    drop((outer, inner));
    rises(token, owner.lock(NAME).await?.token())
}

async fn a_dead_owner_loses_every_guard(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let owner = locks.owner();
    let (outer, inner) = (owner.lock(NAME).await?, owner.lock(NAME).await?);
    link.inject(Fault::Silence);
    let _next = stage.succeed(&inner).await?;
    ensure!(!outer.is_held(), "one guard of a lost lock is held");
    Ok(())
}

async fn tasks_that_are_granted_together_share_one_permit(stage: &Stage) -> Checked {
    let (owner, guard) = (stage.client().await?.owner(), stage.rival.lock(NAME).await?);
    let call = || stage.enqueue(NAME, owner.request(NAME).permits(5).acquire());
    let (first, second) = (call().await?, call().await?);
    drop(guard);
    // Neither task runs before the store has granted both.
    std::thread::sleep(MOMENT);
    let (first, second) = (first.granted().await?, second.granted().await?);
    ensure!(first.token() == second.token(), "an owner's tasks have two permits");
    stage.settles_at(NAME, 1).await
}
