//! What a service needs around its locks: one deadline for a request, word of a shutdown, and a readiness probe.

use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use leasehold::testing::TestStore;
use leasehold::{ErrorKind, Loss, Outcome, Result};
use tokio::time::{Instant, sleep};

use crate::kind;

const SECOND: Duration = Duration::from_secs(1);

fn assert_now(deadline: Instant) {
    let late = Instant::now().checked_duration_since(deadline);
    assert!(late.is_some_and(|late| late < SECOND / 100), "it ended {late:?} after its deadline");
}

#[tokio::test(start_paused = true)]
async fn a_deadline_bounds_the_wait_and_the_work_together() -> Result<()> {
    let store = TestStore::new();
    let (locks, rival) = (store.client()?, store.client()?);
    let _ahead = rival.request("a").max_hold(SECOND * 3 / 2).acquire().await?;
    let deadline = Instant::now() + SECOND;
    assert_eq!(kind(locks.request("a").deadline(deadline).acquire().await), ErrorKind::Busy);
    assert_now(deadline);

    let deadline = Instant::now() + SECOND * 2;
    let outcome = locks.request("a").deadline(deadline).run(|_| pending::<()>()).await?;
    assert_eq!(outcome, Outcome::Cancelled(Loss::MaxHold));
    assert_now(deadline);
    rival.request("a").wait(SECOND).acquire().await?.release().await
}

#[tokio::test(start_paused = true)]
async fn a_deadline_bounds_the_answer_of_a_store_that_is_down() -> Result<()> {
    for is_once in [false, true] {
        let store = TestStore::new();
        let deadline = Instant::now() + SECOND;
        let request = store.client()?.request("a").deadline(deadline);
        let work = |_| async {
            store.set_available(false);
            Ok::<_, ()>(())
        };
        let outcome =
            if is_once { request.once_per(SECOND * 60).run(work).await } else { request.run(work).await };
        assert_eq!(outcome?, Outcome::Finished(Ok(())));
        assert_now(deadline);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_holder_hears_of_a_close_in_time_to_finish() -> Result<()> {
    let locks = TestStore::new().client()?;
    assert!(locks.closing().now_or_never().is_none());
    let leader = tokio::spawn(locks.lock("a").await?.run(locks.closing()));
    let began = Instant::now();
    locks.close().await?;
    assert_eq!(leader.await.unwrap(), Outcome::Finished(()));
    assert_now(began);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn health_follows_an_outage_and_a_close() -> Result<()> {
    let store = TestStore::new();
    let locks = store.client()?;
    let guard = locks.lock("a").await?;
    locks.health()?;
    store.set_available(false);
    sleep(SECOND * 8).await;
    assert_eq!(kind(locks.health()), ErrorKind::Unavailable);
    store.set_available(true);
    sleep(SECOND).await;
    locks.health()?;
    guard.release().await?;
    locks.close().await?;
    assert_eq!(kind(locks.health()), ErrorKind::Closed);
    Ok(())
}
