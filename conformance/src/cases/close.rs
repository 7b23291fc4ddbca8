//! `close` turns waiters away, returns in bounded time, and never frees a lock under running work.

use std::future::pending;
use std::time::Duration;

use leasehold::{ErrorKind, Loss, Mode, Outcome};
use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, MOMENT, PATIENCE, ensure, refused, soon};
use crate::holder::Kept;
use crate::stage::{NAME, Stage, Waiter};

list!("close":
    it_returns_and_fails_waiters_when_the_store_is_silent[Link],
    a_guard_that_outlasts_the_grace_is_lost_and_later_expires,
    a_guard_that_outlasts_the_grace_is_not_freed,
    it_waits_for_a_guard_within_the_grace,
    it_turns_waiters_and_new_calls_away,
    it_completes_the_release_of_a_dropped_guard,
    it_frees_a_lock_whose_work_run_has_dropped,
    a_closed_client_keeps_no_thread_or_descriptor[Process],
);

async fn it_turns_waiters_and_new_calls_away(stage: &Stage) -> Checked {
    let (locks, _guard) = (stage.client().await?, stage.rival.lock(NAME).await?);
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    soon("close", locks.close()).await??;
    refused(ErrorKind::Closed, "a wait in a closed client", waiter.outcome().await?)?;
    refused(ErrorKind::Closed, "a lock in a closed client", locks.lock("other").await)?;
    stage.settles_at(NAME, 1).await?;
    Ok(soon("a second close", locks.close()).await??)
}

async fn it_completes_the_release_of_a_dropped_guard(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    drop(locks.lock(NAME).await?);
    soon("close", locks.close()).await??;
    stage.is_freed(NAME).await
}

async fn it_waits_for_a_guard_within_the_grace(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let guard = locks.lock(NAME).await?;
    let closing = Waiter::start(async move { locks.close_within(PATIENCE * 2).await });
    closing.keeps_waiting("a guard is alive").await?;
    stage.is_held(&guard).await?;
    guard.release().await?;
    closing.granted().await?;
    stage.is_freed(NAME).await
}

async fn a_guard_that_outlasts_the_grace_is_not_freed(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let guard = locks.lock(NAME).await?;
    let _ = soon("close", locks.close_within(MOMENT)).await?;
    ensure!(guard.loss() == Some(Loss::Closed), "after close, the guard's loss is {:?}", guard.loss());
    sleep(MOMENT * 2).await;
    stage.is_taken(NAME).await
}

async fn a_guard_that_outlasts_the_grace_is_lost_and_later_expires(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    let _ = soon("close", locks.close_within(Duration::ZERO)).await?;
    stage.succeed(&guard).await.map(drop)
}

async fn it_returns_and_fails_waiters_when_the_store_is_silent(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let (own, _other) = (locks.lock("own").await?, stage.rival.lock(NAME).await?);
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    link.inject(Fault::Silence);
    let _ = soon("close with the store silent", locks.close_within(MOMENT)).await?;
    refused(ErrorKind::Closed, "a wait in a closed client", waiter.outcome().await?)?;
    ensure!(!own.is_held(), "a guard is held after its client closed");
    Ok(())
}

/// The end of the grace loses the guard, `run` drops the work for that, and then nothing runs under the lock.
async fn it_frees_a_lock_whose_work_run_has_dropped(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let guard = locks.lock(NAME).await?;
    let run = Waiter::start(async move { Ok(guard.run(pending::<()>()).await) });
    soon("close", locks.close_within(MOMENT)).await??;
    let outcome = run.granted().await?;
    ensure!(outcome == Outcome::Cancelled(Loss::Closed), "work in a closed client ended as {outcome:?}");
    stage.is_freed(NAME).await
}

async fn a_closed_client_keeps_no_thread_or_descriptor(stage: &Stage) -> Checked {
    let kept = stage.holder(stage.lasting()).await?.close().await?;
    ensure!(kept == Kept::default(), "a closed client has {kept:?}");
    if !cfg!(target_os = "linux") {
        stage.lacks.set(Some("a count of threads and descriptors, which only Linux has"));
    }
    Ok(())
}
