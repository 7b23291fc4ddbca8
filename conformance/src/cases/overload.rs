//! A client's own backlog costs it no guard, fails for its true cause, and ends with the flood.
//!
//! A slow link stands for a store at its capacity, so that a flood takes little of the machine.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use leasehold::{ErrorKind, Locks};

use crate::check::{Checked, LEEWAY, MOMENT, PATIENCE, WAKE_UP, ensure, refused, until, within};
use crate::stage::{NAME, Stage, list, regain};
use crate::{Fault, Link, Setup};

list!("overload":
    a_flood_costs_no_guard_and_fails_as_overloaded[Link],
    calls_that_end_in_the_clients_line_are_never_sent[Link],
    questions_that_end_in_the_clients_line_are_never_sent[Link],
    a_crowd_behind_a_held_lock_is_busy_and_writes_little[Link],
    a_burst_of_runs_once_per_period_is_served[Link, Marks],
);

async fn a_flood_costs_no_guard_and_fails_as_overloaded(stage: &Stage) -> Checked {
    const TTL: Duration = Duration::from_secs(12);
    // Longer than a guard lives without a renewal.
    const FLOOD: Duration = TTL;
    const ROUND_TRIP: Duration = Duration::from_millis(500);
    // Under load a request waits for the one before it, and a grant can take two requests, as on Redlock.
    const WAIT: Duration = ROUND_TRIP.saturating_mul(6);
    let (locks, link) = stage.linked(Setup::new(&stage.namespace, TTL)).await?;
    let (kept, released) = (locks.lock(NAME).await?, locks.lock("released").await?);
    link.inject(Fault::DelayReplies(ROUND_TRIP));
    let end = Instant::now() + FLOOD;
    let outcomes = RefCell::new(BTreeMap::<_, usize>::new());
    let flood = async |task| {
        let mut round = 0;
        while Instant::now() < end {
            let outcome = locks.request(format!("flood/{task}/{round}")).wait(WAIT).acquire().await;
            let kind = outcome.map_or_else(|error| error.kind().as_str(), |_| "granted");
            *outcomes.borrow_mut().entry(kind).or_default() += 1;
            round += 1;
        }
    };
    let release = async {
        tokio::time::sleep(FLOOD / 2).await;
        released.release().await
    };
    tokio::join!(join_all((0..1500).map(flood)), release).1?;

    let outcomes = outcomes.into_inner();
    stage.is_held(&kept).await?;
    let count = |kind| outcomes.get(kind).copied().unwrap_or(0);
    ensure!(count("granted") > 0 && count("busy") == 0, "calls for free locks ended as {outcomes:?}");
    // A store of many partitions, such as a Redis Cluster, may have room for the whole flood, and then none is overloaded.
    ensure!(count("unavailable") <= count("overloaded"), "calls on a sound store ended as {outcomes:?}");
    // An open breaker would not wait for so slow a probe.
    Ok(locks.lock("next").await?.release().await?)
}

/// What the client sends for `calls`, and for clearing up after them.
async fn cost(stage: &Stage, link: &dyn Link, calls: impl Future<Output = Checked>) -> Checked<u64> {
    let before = link.volume();
    calls.await?;
    let is_clear = async || Ok(list(&stage.rival, "crowd/").await?.iter().all(|claim| claim.label.is_some()));
    until(PATIENCE, "the claims of calls that ended to go", is_clear).await?;
    Ok(link.volume() - before)
}

async fn calls_that_end_in_the_clients_line_are_never_sent(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let cycle = async |index| locks.lock(format!("crowd/served/{index}")).await?.release().await;
    let served =
        cost(stage, &*link, async { Ok(try_join_all((0..500).map(cycle)).await.map(drop)?) }).await?;
    let unanswered = async {
        link.inject(Fault::HoldReplies);
        let call = |index| locks.request(format!("crowd/waited/{index}")).wait(MOMENT * 2).acquire();
        join_all((0..2500).map(call)).await;
        link.heal();
        Ok(regain(&locks, NAME).await?.release().await?)
    };
    let sent = cost(stage, &*link, unanswered).await?;
    ensure!(sent <= served * 2, "500 locks sent {served}, and 2500 calls without an answer sent {sent}");
    Ok(())
}

async fn questions_that_end_in_the_clients_line_are_never_sent(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let question = |_| locks.inspect("crowd/asked");
    let served =
        cost(stage, &*link, async { Ok(try_join_all((0..500).map(question)).await.map(drop)?) }).await?;
    let unanswered = async {
        link.inject(Fault::HoldReplies);
        let _ = tokio::time::timeout(LEEWAY, join_all((0..2500).map(question))).await;
        link.heal();
        Ok(regain(&locks, NAME).await?.release().await?)
    };
    let sent = cost(stage, &*link, unanswered).await?;
    ensure!(sent <= served * 2, "500 questions sent {served}, and 2500 without an answer sent {sent}");
    Ok(())
}

/// Each reads its mark once it is granted, and a store may do that far more slowly than it grants.
async fn a_burst_of_runs_once_per_period_is_served(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    link.inject(Fault::DelayReplies(Duration::from_millis(100)));
    let run = |index| locks.request(format!("form/{index}")).once_per(PATIENCE).acquire();
    let runs = try_join_all((0..600).map(async |index| run(index).await?.abandon().await));
    Ok(within(PATIENCE * 2, "the runs", runs).await?.map(drop)?)
}

async fn wait_in_vain(locks: &Locks, name: &str, calls: usize) -> Checked {
    let call = async |_| {
        let outcome = locks.request(name).wait(LEEWAY).acquire().await;
        refused(ErrorKind::Busy, "a wait behind a held lock", outcome)
    };
    within(PATIENCE, "timed calls to return", try_join_all((0..calls).map(call))).await?.map(drop)
}

async fn a_crowd_behind_a_held_lock_is_busy_and_writes_little(stage: &Stage) -> Checked {
    let ((locks, link), name) = (stage.linked(stage.lasting()).await?, "crowd/held");
    let guard = stage.rival.request(name).label("the holder").acquire().await?;
    let few = cost(stage, &*link, wait_in_vain(&locks, name, 20)).await?;
    let many = cost(stage, &*link, wait_in_vain(&locks, name, 1000)).await?;
    ensure!(many <= few * 4, "20 waiters sent {few}, and 1000 sent {many}");
    guard.release().await?;
    Ok(within(WAKE_UP + LEEWAY, "the next lock", locks.lock(name)).await??.release().await?)
}
