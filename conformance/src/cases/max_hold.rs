//! With `max_hold`, the guard is lost and the lock freed that long after the grant.

use std::time::{Duration, Instant};

use leasehold::{ErrorKind, Loss};
use tokio::time::sleep;

use crate::check::{Checked, LEEWAY, ensure, refused, within};
use crate::neglect::while_blocked;
use crate::stage::{NAME, Stage};

list!("max_hold":
    the_guard_is_lost_and_then_the_lock_is_freed,
    it_ends_a_hold_while_the_runtime_is_blocked,
    it_counts_from_the_grant_and_not_from_the_call,
);

const LIMIT: Duration = Duration::from_secs(1);

async fn the_guard_is_lost_and_then_the_lock_is_freed(stage: &Stage) -> Checked {
    let (locks, asked) = (stage.client().await?, Instant::now());
    let guard = locks.request(NAME).max_hold(LIMIT).acquire().await?;
    let _next = within(LIMIT + LEEWAY * 2, "the lock to be freed", stage.rival.lock(NAME)).await??;
    ensure!(asked.elapsed() >= LIMIT, "the lock was freed after {:?}", asked.elapsed());
    ensure!(guard.loss() == Some(Loss::MaxHold), "at the next grant, the loss is {:?}", guard.loss());
    refused(ErrorKind::Lost, "a release after max_hold", guard.release().await).map(drop)
}

async fn it_ends_a_hold_while_the_runtime_is_blocked(stage: &Stage) -> Checked {
    let guard = stage.client().await?.request(NAME).max_hold(LIMIT).acquire().await?;
    let request = stage.rival.request(NAME).wait(LIMIT + LEEWAY * 2);
    let _next = while_blocked(async move || Ok(request.acquire().await?))?;
    ensure!(!guard.is_held(), "a guard is held beyond its max_hold");
    Ok(())
}

async fn it_counts_from_the_grant_and_not_from_the_call(stage: &Stage) -> Checked {
    let (locks, first) = (stage.client().await?, stage.rival.lock(NAME).await?);
    let waiter =
        stage.enqueue(NAME, async move { locks.request(NAME).max_hold(LIMIT).acquire().await }).await?;
    sleep(LIMIT).await;
    let released = Instant::now();
    first.release().await?;
    let guard = waiter.granted().await?;
    let loss = within(LIMIT + LEEWAY, "max_hold to end the hold", guard.lost()).await?;
    let held = released.elapsed();
    ensure!(loss == Loss::MaxHold && held >= LIMIT, "the hold ended as {loss:?} after {held:?}");
    Ok(())
}
