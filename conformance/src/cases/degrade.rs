//! A client degrades instead of hanging: the circuit breaker, and the cap on waiters. Neither grants a lock
//! or stops a renewal.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{ErrorKind, Locks, Mode};
use tokio::time::sleep;

use crate::check::{Checked, LEEWAY, MOMENT, ensure, refused, soon, within};
use crate::stage::{NAME, Stage, regain};
use crate::{Fault, Link, Setup};

list!("degrade":
    an_open_breaker_stops_no_renewal[Link, Settings],
    an_open_breaker_fails_fast_and_closes_by_itself[Link, Settings],
    a_holder_behind_an_open_breaker_knows_first[Link, Settings],
    busy_locks_do_not_open_the_breaker[Link, Settings],
    waits_shorter_than_a_round_trip_do_not_open_the_breaker[Link],
    waiters_beyond_the_cap_are_turned_away[Settings],
    a_cancelled_waiter_makes_room_under_the_cap[Settings],
);

const THRESHOLD: u32 = 2;

async fn guarded(stage: &Stage, setup: Setup) -> Checked<(Locks, Rc<dyn Link>)> {
    stage.linked(setup.with("breaker_threshold", THRESHOLD)).await
}

/// Silences the link, and fails as many calls as open the breaker.
async fn trip(locks: &Locks, link: &dyn Link) -> Checked {
    link.inject(Fault::Silence);
    // A store may have a breaker for each of its parts, so they ask for the name that the cases use.
    let call = |_| locks.request(NAME).wait(MOMENT / 3).acquire();
    for attempt in join_all((0..THRESHOLD).map(call)).await {
        refused(ErrorKind::Unavailable, "a call to a silent store", attempt)?;
    }
    Ok(())
}

async fn an_open_breaker_fails_fast_and_closes_by_itself(stage: &Stage) -> Checked {
    let (locks, link) = guarded(stage, stage.lasting()).await?;
    trip(&locks, &*link).await?;
    // Without the breaker, this would take all of its retries' timeouts.
    let attempt = within(LEEWAY, "a call to fail fast", locks.lock(NAME)).await?;
    refused(ErrorKind::Unavailable, "a call through an open breaker", attempt)?;
    link.heal();
    stage.is_held(&regain(&locks, NAME).await?).await
}

async fn an_open_breaker_stops_no_renewal(stage: &Stage) -> Checked {
    let (locks, link) = guarded(stage, stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    trip(&locks, &*link).await?;
    link.heal();
    sleep(guard.ttl() + guard.ttl() / 3).await;
    stage.is_held(&guard).await
}

async fn a_holder_behind_an_open_breaker_knows_first(stage: &Stage) -> Checked {
    let (locks, link) = guarded(stage, stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    trip(&locks, &*link).await?;
    let _next = stage.succeed(&guard).await?;
    let attempt = soon("a try to fail fast", locks.try_lock(NAME)).await?;
    refused(ErrorKind::Unavailable, "a try through an open breaker", attempt).map(drop)
}

/// A client on a link that is too slow for a probe to close an open breaker while a call waits for that.
async fn far_away(stage: &Stage, setup: Setup) -> Checked<Locks> {
    let (locks, link) = stage.linked(setup).await?;
    link.inject(Fault::DelayReplies(MOMENT));
    Ok(locks)
}

async fn busy_locks_do_not_open_the_breaker(stage: &Stage) -> Checked {
    let locks = far_away(stage, stage.lasting().with("breaker_threshold", 1)).await?;
    let _guard = stage.rival.lock(NAME).await?;
    for wait in [Duration::ZERO, LEEWAY * 2, Duration::ZERO] {
        refused(ErrorKind::Busy, "a call for a held lock", locks.request(NAME).wait(wait).acquire().await)?;
    }
    Ok(())
}

async fn waits_shorter_than_a_round_trip_do_not_open_the_breaker(stage: &Stage) -> Checked {
    let locks = far_away(stage, stage.lasting()).await?;
    for _ in 0..20 {
        // It fails, but not because of the store.
        drop(locks.request(NAME).wait(Duration::from_micros(50)).acquire().await);
    }
    Ok(soon("a lock after short waits", locks.lock(NAME)).await??.release().await?)
}

async fn waiters_beyond_the_cap_are_turned_away(stage: &Stage) -> Checked {
    let locks = stage.open(stage.lasting().with("max_waiters", 2)).await?;
    let guard = stage.rival.lock(NAME).await?;
    ensure!(locks.try_lock(NAME).await?.is_none(), "a held lock was granted");
    let mut waiters = Vec::new();
    for _ in 0..2 {
        let locks = locks.clone();
        waiters.push(stage.enqueue(NAME, async move { locks.lock(NAME).await?.release().await }).await?);
    }
    // A call counts once it has heard that it must wait.
    sleep(MOMENT * 3).await;
    refused(ErrorKind::Overloaded, "a third waiter", soon("a refusal", locks.lock(NAME)).await?)?;
    locks.lock("free").await?.release().await?;
    guard.release().await?;
    for waiter in waiters {
        waiter.granted().await?;
    }
    stage.settles_at(NAME, 0).await
}

async fn a_cancelled_waiter_makes_room_under_the_cap(stage: &Stage) -> Checked {
    let locks = stage.open(stage.lasting().with("max_waiters", 1)).await?;
    let guard = stage.rival.lock(NAME).await?;
    stage.waiter(&locks, Mode::Exclusive).await?.cancel().await;
    stage.settles_at(NAME, 1).await?;
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    waiter.keeps_waiting("there is room for it").await?;
    guard.release().await?;
    waiter.granted().await.map(drop)
}
