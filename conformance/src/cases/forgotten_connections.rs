//! No call depends on a connection that a load balancer has silently forgotten for being idle.

use std::time::Duration;

use leasehold::{Locks, Mode};
use tokio::time::sleep;

use crate::Setup;
use crate::check::{Checked, LEEWAY, ensure, within};
use crate::stage::{NAME, Stage};

list!("forgotten_connections":
    a_try_after_a_long_rest_is_granted[Link],
    a_release_after_a_long_hold_frees_the_lock_at_once[Link],
    a_waiter_is_woken_after_a_long_wait[Link],
);

const TTL: Duration = Duration::from_secs(6);
/// Twice the time between two renewals.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3);
const LONG: Duration = Duration::from_secs(4);

async fn behind_a_balancer(stage: &Stage) -> Checked<Option<Locks>> {
    let (locks, link) = stage.linked(Setup::new(&stage.namespace, TTL)).await?;
    let forgets = link.forget_idle(FORGOTTEN_AFTER);
    stage.lacks.set((!forgets).then_some("a link that forgets idle connections"));
    Ok(forgets.then_some(locks))
}

async fn a_release_after_a_long_hold_frees_the_lock_at_once(stage: &Stage) -> Checked {
    let Some(locks) = behind_a_balancer(stage).await? else { return Ok(()) };
    let guard = locks.lock(NAME).await?;
    sleep(LONG).await;
    within(LEEWAY, "a release", guard.release()).await??;
    ensure!(stage.rival.try_lock(NAME).await?.is_some(), "a released lock is still held");
    Ok(())
}

async fn a_waiter_is_woken_after_a_long_wait(stage: &Stage) -> Checked {
    let Some(locks) = behind_a_balancer(stage).await? else { return Ok(()) };
    let guard = stage.rival.lock(NAME).await?;
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    sleep(LONG).await;
    guard.release().await?;
    Ok(within(LEEWAY, "a release", waiter.woken().await?.release()).await??)
}

/// A try has one `request_timeout` in all, so it cannot find out by waiting.
async fn a_try_after_a_long_rest_is_granted(stage: &Stage) -> Checked {
    let Some(locks) = behind_a_balancer(stage).await? else { return Ok(()) };
    // Renewals go on for a TTL after the last lock.
    sleep(TTL + LONG + LEEWAY / 2).await;
    Ok(locks.try_lock(NAME).await?.ok_or("a free lock is busy")?.release().await?)
}
