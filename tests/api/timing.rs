//! Core's deadlines and retries at the default settings, on paused time.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use leasehold::testing::TestStore;
use leasehold::{ErrorKind, Locks, Loss, Result, locked};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::kind;

const SECOND: Duration = Duration::from_secs(1);
const TTL: Duration = Duration::from_secs(30);

#[tokio::test(start_paused = true)]
async fn an_outage_of_a_quarter_ttl_costs_nothing_whenever_it_begins() -> Result<()> {
    for offset in 0..16 {
        let store = TestStore::new();
        let locks = store.client()?;
        let guard = locks.lock("a").await?;
        let mut waiters = JoinSet::new();
        for _ in 0..20 {
            let locks = locks.clone();
            waiters.spawn(async move { locks.lock("a").await?.release().await });
        }
        sleep(SECOND * offset + SECOND / 10).await;
        store.set_available(false);
        sleep(TTL / 4).await;
        store.set_available(true);
        sleep(TTL).await;
        guard.release().await?;
        waiters.join_all().await.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_guard_is_lost_a_tenth_of_its_ttl_early_and_stays_lost() -> Result<()> {
    let store = TestStore::new();
    let guard = store.client()?.lock("a").await?;
    let began = Instant::now();
    store.set_available(false);
    assert_eq!((guard.lost().await, began.elapsed().as_secs()), (Loss::Expired, 27));
    store.set_available(true);
    assert!(store.client()?.lock("a").await?.token() > guard.token());
    assert_eq!((guard.is_held(), began.elapsed().as_secs()), (false, 30));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn callers_in_line_for_a_dead_store_fail_together_and_then_fast() -> Result<()> {
    let store = TestStore::new();
    let locks = store.client()?;
    store.set_available(false);
    let (began, mut callers) = (Instant::now(), JoinSet::new());
    for _ in 0..1000 {
        let locks = locks.clone();
        callers.spawn(async move { kind(locks.lock("a").await) });
    }
    assert!(callers.join_all().await.iter().all(|kind| *kind == ErrorKind::Unavailable));
    assert!((SECOND * 3..SECOND * 7).contains(&began.elapsed()), "{:?}", began.elapsed());

    let began = Instant::now();
    assert!(locks.lock("b").await.unwrap_err().to_string().contains("circuit breaker"));
    assert!(began.elapsed() < SECOND / 5);
    store.set_available(true);
    locks.lock("b").await?.release().await
}

#[tokio::test(start_paused = true)]
async fn one_clients_calls_are_served_in_order_beyond_its_window() -> Result<()> {
    let locks = TestStore::new().client()?;
    let guard = locks.lock("a").await?;
    let mut waiters = JoinSet::new();
    for place in 0..100 {
        let locks = locks.clone();
        waiters.spawn(async move { locks.lock("a").await.map(|guard| (guard.token(), place)) });
        sleep(SECOND / 1000).await;
    }
    assert_eq!(locks.inspect("a").await?.len(), 9);
    guard.release().await?;
    let mut served = waiters.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    served.sort();
    assert!(served.into_iter().map(|(_, place)| place).eq(0..100));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn close_leaves_a_lock_under_running_work_to_expire() -> Result<()> {
    let store = TestStore::new();
    let (locks, other) = (store.client()?, store.client()?);
    let (guard, began) = (locks.lock("a").await?, Instant::now());
    let (waiter, closed) = tokio::join!(locks.lock("a"), locks.close());
    assert_eq!(
        (kind(waiter), guard.loss(), began.elapsed().as_secs()),
        (ErrorKind::Closed, Some(Loss::Closed), 5)
    );
    drop(guard);
    assert_eq!(kind(locks.try_lock("b").await), ErrorKind::Closed);
    assert!(other.lock("a").await?.is_held() && began.elapsed() >= TTL);
    closed
}

#[tokio::test(start_paused = true)]
async fn the_shorter_of_two_graces_counts() -> Result<()> {
    let locks = TestStore::new().client()?;
    let (guard, began) = (locks.lock("a").await?, Instant::now());
    let hurry = async {
        sleep(SECOND).await;
        locks.close_within(SECOND / 10).await
    };
    tokio::try_join!(locks.close_within(SECOND * 8), hurry)?;
    assert_eq!((guard.loss(), began.elapsed().as_secs()), (Some(Loss::Closed), 1));
    Ok(())
}

/// Work that only yields. In its third step the process is frozen past the TTL, so no timer has fired when it wakes.
async fn be_frozen(locks: &Locks, steps: &AtomicU32) -> Result<()> {
    while steps.fetch_add(1, SeqCst) < 1000 {
        if steps.load(SeqCst) == 3 {
            locks.runtime().simulate_suspend(TTL * 2);
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}

#[locked(locks = locks, name = "a")]
async fn be_frozen_when_locked(locks: &Locks, steps: &AtomicU32) -> Result<()> {
    be_frozen(locks, steps).await
}

#[tokio::test(start_paused = true)]
async fn no_step_of_the_work_begins_after_the_deadline() -> Result<()> {
    for way in ["one lock", "several", "the attribute"] {
        let (locks, steps) = (TestStore::new().client()?, AtomicU32::new(0));
        let outcome = match way {
            "one lock" => locks.lock("a").await?.run(be_frozen(&locks, &steps)).await.into_result(),
            "several" => locks.lock_all(["a", "b"]).await?.run(be_frozen(&locks, &steps)).await.into_result(),
            _ => be_frozen_when_locked(&locks, &steps).await.map(Ok),
        };
        assert_eq!((steps.into_inner(), outcome.unwrap_err().loss()), (3, Some(Loss::Expired)), "{way}");
    }
    Ok(())
}
