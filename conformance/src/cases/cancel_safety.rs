//! Dropping a future at any point, or a guard, removes its claim.

use std::time::Duration;

use futures_util::FutureExt;
use leasehold::{ErrorKind, Mode};
use tokio::time::{sleep, timeout};

use crate::Fault;
use crate::check::{Checked, MOMENT, PATIENCE, ensure, panic_quietly, refused, until};
use crate::stage::{NAME, Stage, Waiter, expiry};

list!("cancel_safety":
    an_acquire_that_arrives_after_its_clean_up_is_gone_within_the_ttl[Link],
    a_grant_whose_reply_is_delayed_is_undone[Link],
    a_release_while_disconnected_is_repeated[Link],
    a_dropped_guard_frees_its_lock,
    a_guard_dropped_outside_any_runtime_frees_its_lock,
    a_task_that_panics_frees_its_lock,
    a_cancelled_waiter_leaves_no_claim,
    a_waiter_whose_time_is_up_leaves_no_claim,
    a_waiter_cancelled_after_its_grant_frees_the_lock,
    an_acquire_cancelled_at_any_point_leaves_no_claim,
    a_cancelled_release_completes,
);

async fn a_dropped_guard_frees_its_lock(stage: &Stage) -> Checked {
    drop(stage.client().await?.lock(NAME).await?);
    stage.is_freed(NAME).await
}

async fn a_guard_dropped_outside_any_runtime_frees_its_lock(stage: &Stage) -> Checked {
    let guard = stage.client().await?.lock(NAME).await?;
    ensure!(std::thread::spawn(|| drop(guard)).join().is_ok(), "dropping a guard on a plain thread panicked");
    stage.is_freed(NAME).await
}

async fn a_task_that_panics_frees_its_lock(stage: &Stage) -> Checked {
    let guard = stage.client().await?.lock(NAME).await?;
    let task = tokio::spawn(async move {
        let _guard = guard;
        panic_quietly();
    });
    ensure!(task.await.is_err(), "the task did not panic");
    stage.is_freed(NAME).await
}

async fn a_cancelled_waiter_leaves_no_claim(stage: &Stage) -> Checked {
    super::tool::a_cancelled_waiter_leaves_no_claim(stage, Mode::Exclusive).await
}

async fn a_waiter_whose_time_is_up_leaves_no_claim(stage: &Stage) -> Checked {
    let (guard, locks) = (stage.rival.lock(NAME).await?, stage.client().await?);
    ensure!(locks.try_lock(NAME).await?.is_none(), "a held lock was granted");
    let attempt = locks.request(NAME).wait(Duration::from_secs(2)).acquire().await;
    refused(ErrorKind::Busy, "a timed wait for a held lock", attempt)?;
    stage.settles_at(NAME, 1).await?;
    guard.release().await?;
    stage.is_freed(NAME).await
}

/// The future is not polled between the store's grant and its drop.
async fn a_waiter_cancelled_after_its_grant_frees_the_lock(stage: &Stage) -> Checked {
    let (guard, locks) = (stage.rival.lock(NAME).await?, stage.client().await?);
    ensure!(locks.try_lock(NAME).await?.is_none(), "a held lock was granted");
    let mut waiting = Box::pin(locks.lock(NAME));
    ensure!(timeout(MOMENT, &mut waiting).await.is_err(), "a call for a held lock did not wait");
    guard.release().await?;
    sleep(MOMENT).await;
    drop(waiting);
    stage.is_freed(NAME).await
}

async fn an_acquire_cancelled_at_any_point_leaves_no_claim(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let _busy = stage.rival.lock("busy").await?;
    for micros in [0, 50, 100, 200, 400, 800, 1600, 3200, 6400, 12_800, 0, 100, 400, 1600] {
        for name in [NAME, "busy"] {
            let mut call = Box::pin(locks.lock(name));
            if (&mut call).now_or_never().is_none() {
                // Blocks, because tokio's timers are too coarse.
                std::thread::sleep(Duration::from_micros(micros));
                drop((&mut call).now_or_never());
            }
        }
    }
    // One client's calls keep their order, so every earlier claim has been placed after these.
    locks.lock(NAME).await?.release().await?;
    ensure!(locks.try_lock("busy").await?.is_none(), "a held lock was granted");
    stage.settles_at(NAME, 0).await?;
    stage.settles_at("busy", 1).await
}

async fn a_cancelled_release_completes(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    drop(locks.lock("unpolled").await?.release());
    drop(locks.lock(NAME).await?.release().now_or_never());
    stage.is_freed("unpolled").await?;
    stage.is_freed(NAME).await
}

async fn a_grant_whose_reply_is_delayed_is_undone(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    stage.settles_at(NAME, 0).await?;
    link.inject(Fault::HoldReplies);
    let call = Waiter::start(async move { locks.lock(NAME).await });
    stage.placed_or_stuck(1).await?;
    ensure!(call.is_waiting(), "a call returned without the store's reply");
    call.cancel().await;
    link.heal();
    sleep(MOMENT).await;
    stage.is_freed(NAME).await
}

async fn a_release_while_disconnected_is_repeated(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let guard = locks.lock(NAME).await?;
    link.inject(Fault::Cut);
    drop(guard);
    sleep(MOMENT * 3).await;
    stage.is_taken(NAME).await?;
    link.heal();
    stage.is_freed(NAME).await
}

/// The client goes on to hold another lock, which keeps a shared lease alive.
async fn an_acquire_that_arrives_after_its_clean_up_is_gone_within_the_ttl(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let ttl = locks.lock("probe").await?.ttl();
    stage.settles_at("probe", 0).await?;
    // The fault spares new connections, and a pool opens one for a call that finds its others busy or long idle.
    let strikes = async || {
        link.inject(Fault::StallRequests);
        let Ok(guard) = timeout(MOMENT, locks.lock(NAME)).await else { return Ok(true) };
        link.heal();
        guard?.release().await?;
        Ok(false)
    };
    until(PATIENCE, "a call to wait for the store's reply", strikes).await?;
    // Long enough for the request to time out, and for its clean-up to pass it on a new connection.
    sleep(ttl + MOMENT * 3).await;
    let _other = crate::stage::regain(&locks, "other").await?;
    link.heal();
    sleep(MOMENT).await;
    until(expiry(ttl), "a late claim to go", async || Ok(stage.claims(NAME).await? == 0)).await
}
