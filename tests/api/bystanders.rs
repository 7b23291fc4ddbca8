//! What one call does, or fails to do, costs no other call its lock or its mark.

use std::pin::pin;
use std::time::Duration;

use leasehold::testing::TestStore;
use leasehold::{ErrorKind, Result};
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn calls_that_are_never_polled_again_hold_up_no_other_name() -> Result<()> {
    let store = TestStore::new();
    let locks = store.client()?;
    locks.lock("first").await?.release().await?;
    store.set_available(false);
    let mut parked: Vec<_> = (0..300).map(|index| Box::pin(locks.lock(format!("parked/{index}")))).collect();
    for call in &mut parked {
        assert!(timeout(Duration::ZERO, call).await.is_err());
    }
    store.set_available(true);
    locks.request("other").wait(SECOND * 10).acquire().await?.release().await
}

#[tokio::test(start_paused = true)]
async fn another_names_failure_in_an_outage_fails_no_waiter_after_it() -> Result<()> {
    let store = TestStore::new().ttl(SECOND * 120);
    let (locks, rival) = (store.client()?, store.client()?);
    let (held, _busy) = (rival.lock("queue").await?, rival.lock("busy").await?);
    let wait = |name| {
        let request = locks.request(name);
        tokio::spawn(async move { request.acquire().await?.release().await })
    };
    let (waiters, _ahead) = (Vec::from_iter((0..20).map(|_| wait("queue"))), wait("busy"));
    sleep(SECOND).await;
    store.set_available(false);
    assert_eq!(crate::kind(locks.lock("busy").await), ErrorKind::Unavailable);
    store.set_available(true);
    sleep(SECOND * 60).await;
    held.release().await?;
    for waiter in waiters {
        waiter.await.unwrap()?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_that_ends_within_the_grace_of_close_leaves_its_mark() -> Result<()> {
    let store = TestStore::new();
    let locks = store.client()?;
    let guard = locks.request("job").once_per(HOUR).acquire().await?;
    let mut closing = pin!(locks.close_within(SECOND * 30));
    assert!(timeout(SECOND, &mut closing).await.is_err());
    guard.complete().await?;
    closing.await?;
    assert_eq!(store.client()?.marks("job").await?.len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_re_enters_a_run_does_not_mark_it() -> Result<()> {
    let locks = TestStore::new().client()?;
    let owner = locks.owner();
    let run = owner.request("job").once_per(HOUR).acquire().await?;
    owner.lock("job").await?.release().await?;
    run.abandon().await?;
    assert_eq!(locks.marks("job").await?, []);
    Ok(())
}

#[tokio::test]
async fn a_loop_of_tries_lets_the_holder_run_on_the_same_thread() -> Result<()> {
    let locks = TestStore::new().client()?;
    tokio::spawn(locks.lock("name").await?.release());
    for _ in 0..1000 {
        if locks.try_lock("name").await?.is_some() {
            return Ok(());
        }
    }
    panic!("the holder never ran");
}
