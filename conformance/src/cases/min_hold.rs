//! A lock with a minimum hold stays taken that long, however soon its guard ends.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use leasehold::{ErrorKind, Guard};

use crate::Fault;
use crate::check::{Checked, PATIENCE, ensure, refused, soon, within};
use crate::stage::{NAME, Stage, Waiter};

list!("min_hold":
    a_dropped_guard_is_renewed_until_the_minimum,
    a_dead_holder_does_not_keep_the_lock_for_it[Link],
    a_release_frees_the_lock_only_after_it,
    a_cancelled_release_frees_the_lock_only_after_it,
    an_eviction_ends_it,
    one_above_max_hold_is_refused,
);

const LEAST: Duration = Duration::from_millis(1500);
const AGES: Duration = Duration::from_secs(600);

/// Checks that `end` frees the lock, and no sooner than `least` after the request.
async fn lasts(stage: &Stage, setup: crate::Setup, least: Duration, end: impl FnOnce(Guard)) -> Checked {
    let (locks, asked) = (stage.open(setup).await?, Instant::now());
    end(locks.request(NAME).min_hold(least).acquire().await?);
    let _next = within(least + PATIENCE, "the minimum hold to end", stage.rival.lock(NAME)).await??;
    ensure!(asked.elapsed() >= least, "a minimum hold of {least:?} ended after {:?}", asked.elapsed());
    Ok(())
}

async fn a_release_frees_the_lock_only_after_it(stage: &Stage) -> Checked {
    lasts(stage, stage.lasting(), LEAST, |guard| drop(Waiter::start(guard.release()))).await
}

async fn a_cancelled_release_frees_the_lock_only_after_it(stage: &Stage) -> Checked {
    lasts(stage, stage.lasting(), LEAST, |guard| drop(guard.release().now_or_never())).await
}

async fn a_dropped_guard_is_renewed_until_the_minimum(stage: &Stage) -> Checked {
    lasts(stage, stage.brief(), stage.brief().ttl() + LEAST, drop).await
}

async fn a_dead_holder_does_not_keep_the_lock_for_it(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.request(NAME).min_hold(AGES).acquire().await?;
    link.inject(Fault::Silence);
    stage.succeed(&guard).await.map(drop)
}

async fn an_eviction_ends_it(stage: &Stage) -> Checked {
    let guard = stage.open(stage.brief()).await?.request(NAME).min_hold(AGES).acquire().await?;
    let token = guard.token();
    let release = Waiter::start(guard.release());
    release.keeps_waiting("the minimum hold is not over").await?;
    stage.evict(NAME, token).await?;
    // The work was over before the loss, so the release may or may not report it.
    let _ = release.outcome().await?;
    stage.is_freed(NAME).await
}

async fn one_above_max_hold_is_refused(stage: &Stage) -> Checked {
    let attempt =
        soon("a refusal", stage.rival.request(NAME).min_hold(AGES).max_hold(LEAST).acquire()).await?;
    refused(ErrorKind::InvalidInput, "a minimum hold above max_hold", attempt).map(drop)
}
