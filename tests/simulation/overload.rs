//! The Overload promise, on a simulated store that serves its requests one after another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use leasehold::{ErrorKind, Locks, Result};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::backend::TTL;
use crate::client::Client;
use crate::judge::Judge;
use crate::network::Weather;
use crate::plan::{Config, Plan};

/// How many requests the store serves in a second. A lock takes two.
const CAPACITY: u32 = 2000;
const SECOND: Duration = Duration::from_secs(1);

/// Two clients of one store, and its judge.
fn open(service: Duration) -> (Locks, Locks, Arc<Judge>) {
    let mut random = Rng::with_seed(1);
    let (weather, clients) = (Weather { faults: 0, service }, vec![(Config::Old, 0); 2]);
    let plan = Plan { weather, clients, request_timeout: SECOND, ..Plan::draw(&mut random) };
    let judge = Judge::new(&plan, false);
    let [one, other] = [0, 1].map(|number| Client::open(&judge, &plan, number, None, &mut random).locks);
    (one, other, judge)
}

#[tokio::test(start_paused = true)]
async fn a_flood_costs_no_guard_and_keeps_half_of_the_peak_rate() -> Result<()> {
    const WAIT: Duration = Duration::from_millis(500);
    let (locks, ..) = open(SECOND / CAPACITY);
    let guard = locks.request("held").acquire().await?;
    let (end, mut tasks) = (Instant::now() + TTL * 2, JoinSet::new());
    for task in 0..3000 {
        let locks = locks.clone();
        tasks.spawn(async move {
            let mut outcomes = Vec::new();
            while let Some(began) = Some(Instant::now()).filter(|now| *now < end) {
                let outcome = locks.request(format!("own/{task}")).wait(WAIT).acquire().await;
                assert!(began.elapsed() <= WAIT + SECOND / 500, "a call took {:?}", began.elapsed());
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
    assert!(count(None) >= CAPACITY / 4 * (TTL * 2).as_secs() as u32, "{counts:?}");
    assert_eq!(count(Some(ErrorKind::Busy)), 0, "{counts:?}");
    assert!(count(Some(ErrorKind::Overloaded)) > 10 * count(Some(ErrorKind::Unavailable)), "{counts:?}");
    locks.request("next").wait(SECOND).acquire().await?.release().await
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_waiters_are_all_busy_and_write_a_few_claims() -> Result<()> {
    let (locks, other, judge) = open(SECOND / CAPACITY);
    let (guard, mut calls) = (other.request("a").acquire().await?, JoinSet::new());
    for _ in 0..100 {
        for _ in 0..100 {
            calls.spawn(locks.request("a").wait(SECOND).acquire());
        }
        sleep(SECOND / 200).await;
    }
    let outcomes = calls.join_all().await.into_iter().map(|outcome| outcome.err().map(|error| error.kind()));
    assert_eq!(outcomes.filter(|kind| *kind != Some(ErrorKind::Busy)).count(), 0);
    let written = judge.stores[0].table().counter;
    assert!(written <= 40, "{written} claims were written");
    guard.release().await?;
    locks.request("a").wait(SECOND / 4).acquire().await?.release().await
}

#[tokio::test(start_paused = true)]
async fn two_thousand_readers_are_granted_within_forty_round_trips() -> Result<()> {
    let (locks, ..) = open(Duration::ZERO);
    let calls = (0..2000).map(|_| locks.request("a").shared().wait(SECOND).acquire());
    calls.collect::<JoinSet<_>>().join_all().await.into_iter().try_for_each(|granted| granted.map(drop))
}

#[tokio::test(start_paused = true)]
async fn close_uses_its_grace_for_a_backlog_of_releases() -> Result<()> {
    let ((locks, _, judge), mut guards) = (open(SECOND / CAPACITY), Vec::new());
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
