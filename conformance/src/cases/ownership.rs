//! A release or a renewal, however late or repeated, touches its own claim only.

use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, MOMENT, ensure, soon};
use crate::stage::{NAME, Stage, regain};

list!("ownership":
    an_old_release_that_arrives_again_spares_the_new_hold[Link],
    late_renewals_and_a_late_release_spare_the_next_holder[Link],
    the_release_of_an_evicted_guard_spares_the_next_holder,
    the_release_of_an_evicted_guard_spares_its_own_clients_next_hold,
    a_release_spares_the_clients_other_locks,
    a_forked_child_is_refused_and_touches_nothing[Process],
);

async fn an_old_release_that_arrives_again_spares_the_new_hold(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let old = locks.lock(NAME).await?;
    link.inject(Fault::StallRequests);
    // It may well fail. What matters is its first request, which arrives at the heal.
    let _ = soon("a release over a stalled connection", old.release()).await?;
    let new = regain(&locks, NAME).await?;
    link.heal();
    sleep(MOMENT * 2).await;
    stage.is_held(&new).await
}

async fn late_renewals_and_a_late_release_spare_the_next_holder(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let old = locks.lock(NAME).await?;
    link.inject(Fault::Silence);
    let next = stage.succeed(&old).await?;
    drop(old);
    link.heal();
    regain(&locks, "other").await?.release().await?;
    sleep(MOMENT).await;
    stage.is_held(&next).await?;
    next.release().await?;
    stage.settles_at(NAME, 0).await
}

async fn outlives_an_evicted_guard(stage: &Stage, first: &leasehold::Locks) -> Checked {
    let old = first.lock(NAME).await?;
    stage.evict(NAME, old.token()).await?;
    let next = stage.rival.lock(NAME).await?;
    // Whether it knows of its loss yet is up to the store.
    let _ = old.release().await;
    sleep(MOMENT).await;
    stage.is_held(&next).await
}

async fn the_release_of_an_evicted_guard_spares_the_next_holder(stage: &Stage) -> Checked {
    outlives_an_evicted_guard(stage, &stage.client().await?).await
}

async fn the_release_of_an_evicted_guard_spares_its_own_clients_next_hold(stage: &Stage) -> Checked {
    outlives_an_evicted_guard(stage, &stage.rival).await
}

async fn a_release_spares_the_clients_other_locks(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let (kept, released) = (locks.lock("kept").await?, locks.lock(NAME).await?);
    released.release().await?;
    stage.is_freed(NAME).await?;
    stage.is_held(&kept).await
}

async fn a_forked_child_is_refused_and_touches_nothing(stage: &Stage) -> Checked {
    let mut holder = stage.holder(stage.lasting()).await?;
    let forked = holder.fork().await?;
    let names_the_cause =
        |outcome: &Result<(), String>| outcome.as_ref().is_err_and(|it| it.contains("fork"));
    ensure!(names_the_cause(&forked.release) && names_the_cause(&forked.acquire), "the child got {forked:?}");
    stage.is_taken(NAME).await?;
    // The child shared the parent's connections, and must have left them as they were.
    ensure!(holder.cycle(1).await?.held, "a fork cost the parent its lock");
    Ok(())
}
