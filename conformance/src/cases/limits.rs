//! `wait` and `max_hold` bind whether or not anyone polls the call.
//!
//! A grant that nobody has collected is given up at the call's wait limit or its `max_hold`.

use std::time::Duration;

use leasehold::{ErrorKind, Guard, Locks, Mode, Request};
use tokio::time::sleep;

use crate::check::{Checked, LEEWAY, MOMENT, PATIENCE, ensure, refused, soon, until};
use crate::neglect::{Parked, while_blocked};
use crate::stage::{NAME, Stage};

list!("limits":
    a_parked_waiter_leaves_the_queue_at_its_wait_limit[Fair],
    a_parked_call_for_several_locks_frees_them_at_its_wait_limit,
    a_grant_that_nobody_collects_ends_at_the_wait_limit[Fair],
    a_grant_that_nobody_collects_ends_at_its_max_hold[Fair],
    a_grant_that_is_collected_in_time_outlasts_the_wait_limit[Fair],
    max_hold_counts_from_the_grant_and_not_from_its_collection[Fair],
    a_wait_limit_binds_while_the_runtime_is_blocked[Fair],
    a_routes_max_hold_binds_holder_and_waiter_while_the_runtime_is_blocked[Fair, Settings],
);

/// Long enough to bring a call into the queue, and to have it granted there.
const WAIT: Duration = Duration::from_secs(4);
const MAX_HOLD: Duration = Duration::from_secs(1);

/// Parks a call in the queue behind the rival, and then has the store grant it.
async fn grant_uncollected(
    stage: &Stage,
    request: Request,
) -> Checked<Parked<impl Future<Output = leasehold::Result<Guard>> + use<>>> {
    let first = stage.rival.lock(NAME).await?;
    let parked = Parked::after(stage.settles_at(NAME, 2), request.acquire()).await?;
    first.release().await?;
    Ok(parked)
}

async fn take_over(rival: &Locks) -> Checked<Guard> {
    Ok(soon("a lock that nobody has collected to be freed", rival.lock(NAME)).await??)
}

async fn a_parked_waiter_leaves_the_queue_at_its_wait_limit(stage: &Stage) -> Checked {
    let locks = stage.connected().await?;
    let _guard = stage.rival.lock(NAME).await?;
    let parked = Parked::after(stage.settles_at(NAME, 2), locks.request(NAME).wait(WAIT).acquire()).await?;
    until(WAIT + LEEWAY, "a parked waiter's claim to go", async || Ok(stage.claims(NAME).await? == 1))
        .await?;
    refused(ErrorKind::Busy, "a parked wait", parked.resume().await?).map(drop)
}

async fn a_parked_call_for_several_locks_frees_them_at_its_wait_limit(stage: &Stage) -> Checked {
    let locks = stage.connected().await?;
    let _second = stage.rival.lock("b").await?;
    let call = locks.request_all(["a", "b"]).wait(WAIT).acquire();
    let parked = Parked::after(stage.settles_at("a", 1), call).await?;
    stage.is_freed("a").await?;
    refused(ErrorKind::Busy, "a parked wait for several locks", parked.resume().await?).map(drop)
}

async fn a_grant_that_nobody_collects_ends_at_the_wait_limit(stage: &Stage) -> Checked {
    let parked = grant_uncollected(stage, stage.connected().await?.request(NAME).wait(WAIT)).await?;
    let next = take_over(&stage.rival).await?;
    ensure!(parked.resume().await?.is_err(), "a call returned a lock that it had given up");
    stage.is_held(&next).await
}

/// The call may then fail, return a guard that is lost, or queue again.
async fn a_grant_that_nobody_collects_ends_at_its_max_hold(stage: &Stage) -> Checked {
    let parked = grant_uncollected(stage, stage.connected().await?.request(NAME).max_hold(MAX_HOLD)).await?;
    let next = take_over(&stage.rival).await?;
    if let Ok(outcome) = tokio::time::timeout(MOMENT, parked.resume()).await {
        ensure!(
            !outcome?.is_ok_and(|guard| guard.is_held()),
            "a grant that was given up made a second holder"
        );
    }
    stage.is_held(&next).await
}

async fn a_grant_that_is_collected_in_time_outlasts_the_wait_limit(stage: &Stage) -> Checked {
    let parked = grant_uncollected(stage, stage.connected().await?.request(NAME).wait(WAIT)).await?;
    sleep(MOMENT).await;
    let guard = parked.resume().await??;
    sleep(WAIT).await;
    stage.is_held(&guard).await
}

async fn max_hold_counts_from_the_grant_and_not_from_its_collection(stage: &Stage) -> Checked {
    let parked = grant_uncollected(stage, stage.connected().await?.request(NAME).max_hold(PATIENCE)).await?;
    sleep(LEEWAY + MAX_HOLD).await;
    let left = parked.resume().await??.valid_for();
    ensure!(left <= PATIENCE - MAX_HOLD, "a grant that was collected late has {left:?} of its {PATIENCE:?}");
    Ok(())
}

async fn a_wait_limit_binds_while_the_runtime_is_blocked(stage: &Stage) -> Checked {
    let request = stage.connected().await?.request(NAME).wait(WAIT);
    let first = stage.rival.lock(NAME).await?;
    let waiter = stage.enqueue(NAME, request.acquire()).await?;
    let rival = &stage.rival;
    let _next = while_blocked(async move || {
        first.release().await?;
        take_over(rival).await
    })?;
    ensure!(waiter.outcome().await?.is_err(), "a call returned a lock that it had given up");
    Ok(())
}

/// One task holds, another of the same client waits without a limit, and then neither runs any more.
async fn a_routes_max_hold_binds_holder_and_waiter_while_the_runtime_is_blocked(stage: &Stage) -> Checked {
    let locks = stage.open(stage.lasting().with_max_hold(NAME, LEEWAY)).await?;
    let guard = locks.lock(NAME).await?;
    let _waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    let rival = &stage.rival;
    let _next = while_blocked(async move || take_over(rival).await)?;
    ensure!(!guard.is_held(), "a guard is held beyond its max_hold");
    Ok(())
}
