//! The Overload promise, on a simulated store that serves its requests one after another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use leasehold::{ErrorKind, Locks, MultiGuard, Result};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::backend::TTL;
use crate::client::Client;
use crate::judge::Judge;
use crate::network::Weather;
use crate::plan::{Config, Plan};

/// How many requests the store serves in a second. A lock takes two.
const CAPACITY: u32 = 2000;
const SECOND: Duration = Duration::from_secs(1);

/// Two clients of one config, and their judge.
fn open(config: Config, service: Duration) -> (Locks, Locks, Arc<Judge>) {
    let mut random = Rng::with_seed(1);
    let (weather, clients) = (Weather { faults: 0, service }, vec![(config, 0); 2]);
    let plan = Plan { weather, clients, request_timeout: SECOND, ..Plan::draw(&mut random) };
    let judge = Judge::new(&plan, false);
    let [one, other] = [0, 1].map(|number| Client::open(&judge, &plan, number, None, &mut random).locks);
    (one, other, judge)
}

/// Tasks ask for `names` free locks at a time, far more often than stores of this `capacity` can grant them.
async fn flood(config: Config, task_count: u32, names: u32, capacity: u32, wait: Duration) -> Result<()> {
    let (locks, ..) = open(config, SECOND / capacity);
    let (peak, guard) = (f64::from(capacity / 2 / names), locks.request("held").acquire().await?);
    let (end, mut tasks) = (Instant::now() + TTL * 2, JoinSet::new());
    for task in 0..task_count {
        let locks = locks.clone();
        tasks.spawn(async move {
            let mut outcomes = Vec::new();
            while let Some(began) = Some(Instant::now()).filter(|now| *now < end) {
                let own = (0..names).map(|part| format!("own/{task}/{part}"));
                let outcome = locks.request_all(own).wait(wait).acquire().await;
                assert!(began.elapsed() <= wait + SECOND / 500, "a call took {:?}", began.elapsed());
                outcomes.push(outcome.as_ref().err().map(leasehold::Error::kind));
                if let Ok(guard) = outcome {
                    let _ = guard.release().await;
                }
            }
            outcomes
        });
    }
    let mut counts = HashMap::new();
    for outcome in tasks.join_all().await.into_iter().flatten() {
        *counts.entry(outcome).or_insert(0) += 1;
    }
    assert!(guard.is_held(), "{counts:?}");
    let count = |outcome| counts.get(&outcome).copied().unwrap_or(0);
    assert!(f64::from(count(None)) >= peak / 2.0 * (TTL * 2).as_secs_f64(), "{counts:?}");
    assert_eq!(count(Some(ErrorKind::Busy)), 0, "{counts:?}");
    assert!(count(Some(ErrorKind::Overloaded)) > 10 * count(Some(ErrorKind::Unavailable)), "{counts:?}");
    locks.request("next").wait(SECOND).acquire().await?.release().await
}

#[tokio::test(start_paused = true)]
async fn a_flood_costs_no_guard_and_keeps_half_of_the_peak_rate() -> Result<()> {
    flood(Config::Old, 3000, 1, CAPACITY, SECOND / 2).await
}

#[tokio::test(start_paused = true)]
async fn so_does_a_flood_of_calls_for_several_names() -> Result<()> {
    flood(Config::Old, 4000, 3, CAPACITY * 2, SECOND * 3 / 2).await
}

#[tokio::test(start_paused = true)]
async fn so_does_a_flood_during_a_move() -> Result<()> {
    flood(Config::Moving, 8000, 1, CAPACITY * 2, SECOND).await
}

#[tokio::test(start_paused = true)]
async fn so_does_a_flood_on_a_route_with_also() -> Result<()> {
    flood(Config::Also, 8000, 1, CAPACITY * 2, SECOND).await
}

fn pair(locks: &Locks, task: usize, wait: Duration) -> impl Future<Output = Result<MultiGuard>> + use<> {
    locks.request_all(["a", "b"].map(|part| format!("{task}/{part}"))).wait(wait).acquire()
}

/// Calls for two names each, which are polled once and no more.
fn blocked(locks: &Locks, count: usize) -> Vec<impl Future<Output = Result<MultiGuard>> + use<>> {
    let mut calls: Vec<_> = (0..count).map(|task| Box::pin(pair(locks, task, TTL * 10))).collect();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    calls
}

#[tokio::test(start_paused = true)]
async fn blocked_calls_for_several_names_stop_no_other() -> Result<()> {
    for config in [Config::Old, Config::Moving] {
        let (locks, ..) = open(config, Duration::ZERO);
        let (_blocked, behind_them) = (blocked(&locks, 2000), tokio::spawn(pair(&locks, 2000, TTL)));
        behind_them.await.unwrap()?.release().await?;
        pair(&locks, 2001, SECOND / 4).await?.release().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_served_too_late_is_overloaded() {
    for config in [Config::Old, Config::Moving] {
        let (locks, ..) = open(config, SECOND / CAPACITY);
        let _ahead = blocked(&locks, 2000);
        sleep(SECOND / 5).await;
        let late = pair(&locks, 2000, SECOND / 10).await;
        assert_eq!(late.unwrap_err().kind(), ErrorKind::Overloaded, "{config:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_waiters_are_all_busy_and_write_a_few_claims() -> Result<()> {
    for config in [Config::Old, Config::Moving, Config::Also] {
        let (locks, other, judge) = open(config, SECOND / CAPACITY);
        let (guard, mut calls) = (other.request("a").acquire().await?, JoinSet::new());
        for _ in 0..100 {
            for _ in 0..100 {
                calls.spawn(locks.request("a").wait(SECOND).acquire());
            }
            sleep(SECOND / 200).await;
        }
        let kinds = calls.join_all().await.into_iter().map(|outcome| outcome.err().map(|error| error.kind()));
        assert_eq!(kinds.filter(|kind| *kind != Some(ErrorKind::Busy)).count(), 0, "{config:?}");
        let written = judge.stores[0].table().counter;
        assert!(written <= 40, "{config:?}: {written} claims were written");
        guard.release().await?;
        locks.request("a").wait(SECOND / 4).acquire().await?.release().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_questions_costs_no_guard() -> Result<()> {
    let (locks, ..) = open(Config::Old, SECOND / CAPACITY);
    let guard = locks.request("held").acquire().await?;
    let question = |_| {
        let locks = locks.clone();
        async move { timeout(TTL * 2, locks.inspect("held")).await.ok() }
    };
    let answers = (0..CAPACITY * 8).map(question).collect::<JoinSet<_>>().join_all().await;
    assert!(guard.is_held());
    let kinds = answers.into_iter().flatten().map(|answer| answer.err().map(|error| error.kind()));
    let (served, failed): (Vec<_>, Vec<_>) = kinds.partition(Option::is_none);
    assert!(served.len() >= CAPACITY as usize, "{} were answered", served.len());
    assert_eq!(failed.iter().flatten().find(|kind| **kind != ErrorKind::Overloaded), None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn two_thousand_readers_are_granted_within_forty_round_trips() -> Result<()> {
    let (locks, ..) = open(Config::Old, Duration::ZERO);
    let calls = (0..2000).map(|_| locks.request("a").shared().wait(SECOND).acquire());
    calls.collect::<JoinSet<_>>().join_all().await.into_iter().try_for_each(|granted| granted.map(drop))
}

#[tokio::test(start_paused = true)]
async fn close_uses_its_grace_for_a_backlog_of_releases() -> Result<()> {
    let ((locks, _, judge), mut guards) = (open(Config::Old, SECOND / CAPACITY), Vec::new());
    // Their releases take half as long again as one request may.
    for batch in 0..CAPACITY * 3 / 2 / 100 {
        let calls = (0..100).map(|index| locks.request(format!("{batch}/{index}")).acquire());
        for guard in calls.collect::<JoinSet<_>>().join_all().await {
            guards.push(guard?);
        }
    }
    drop(guards);
    locks.close_within(SECOND * 60).await?;
    assert_eq!(judge.stores[0].table().list(|_| true).len(), 0);
    Ok(())
}
