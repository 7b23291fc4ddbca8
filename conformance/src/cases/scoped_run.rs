//! Work runs only while its lock is held, and the lock is released however the work ends.

use std::future::pending;

use leasehold::{Locks, Loss, Outcome, Token};
use tokio::sync::oneshot;

use crate::Fault;
use crate::check::{Checked, ensure, panic_quietly, soon, within};
use crate::stage::{NAME, Stage, Waiter, expiry};

list!("scoped_run":
    a_dead_holders_work_is_dropped_before_the_next_grant[Link],
    an_eviction_cancels_the_work,
    work_that_returns_after_a_loss_is_late,
    the_lock_is_held_during_the_work_and_released_after_it,
    a_panic_releases_the_lock,
    a_cancellation_releases_the_lock,
);

/// Work that has begun and never returns.
struct Endless {
    token: Token,
    run: Waiter<Outcome<()>>,
    /// Closed when the work is dropped.
    alive: oneshot::Sender<()>,
}

async fn begin(locks: Locks) -> Checked<Endless> {
    let ((begun, token), (alive, life)) = (oneshot::channel(), oneshot::channel());
    let run = Waiter::start(locks.request(NAME).run(async move |token| {
        let (_life, _) = (life, begun.send(token));
        pending().await
    }));
    Ok(Endless { token: soon("the work to begin", token).await??, run, alive })
}

async fn the_lock_is_held_during_the_work_and_released_after_it(stage: &Stage) -> Checked {
    let work = async |token| -> Checked<bool> {
        stage.is_taken(NAME).await?;
        Ok(stage.rival.inspect(NAME).await?.first().is_some_and(|claim| claim.token == token))
    };
    let own_token = stage.client().await?.request(NAME).run(work).await?.into_result()??;
    ensure!(own_token, "the work was given another token than the store lists");
    stage.is_freed(NAME).await
}

async fn a_panic_releases_the_lock(stage: &Stage) -> Checked {
    let task = tokio::task::spawn_local(stage.client().await?.request(NAME).run(async |_| panic_quietly()));
    ensure!(task.await.is_err_and(|ended| ended.is_panic()), "the work's panic did not reach its caller");
    stage.is_freed(NAME).await
}

async fn a_cancellation_releases_the_lock(stage: &Stage) -> Checked {
    let work = begin(stage.client().await?).await?;
    work.run.cancel().await;
    ensure!(work.alive.is_closed(), "the work outlives its cancellation");
    stage.is_freed(NAME).await
}

async fn an_eviction_cancels_the_work(stage: &Stage) -> Checked {
    let work = begin(stage.open(stage.brief()).await?).await?;
    stage.evict(NAME, work.token).await?;
    let outcome = work.run.granted().await?;
    ensure!(outcome == Outcome::Cancelled(Loss::Removed), "evicted work ended as {outcome:?}");
    ensure!(work.alive.is_closed(), "the work outlives its lock");
    Ok(())
}

async fn a_dead_holders_work_is_dropped_before_the_next_grant(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let ttl = locks.lock("probe").await?.ttl();
    let work = begin(locks).await?;
    link.inject(Fault::Silence);
    let _next = within(expiry(ttl), "a dead holder's lock to be freed", stage.rival.lock(NAME)).await??;
    // Both share this thread. If it stalled, the loss and the grant are due at once.
    tokio::task::yield_now().await;
    ensure!(work.alive.is_closed(), "the work runs on beside the next holder");
    let outcome = work.run.granted().await?;
    ensure!(outcome == Outcome::Cancelled(Loss::Expired), "a dead holder's work ended as {outcome:?}");
    Ok(())
}

async fn work_that_returns_after_a_loss_is_late(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    let ttl = guard.ttl();
    let outcome = guard.run(async { locks.runtime().simulate_suspend(ttl * 2) }).await;
    ensure!(
        outcome == Outcome::Late((), Loss::Expired),
        "work that outlasted its lease ended as {outcome:?}"
    );
    Ok(())
}
