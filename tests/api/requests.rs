//! The limits of a request, and re-entry.

use std::time::Duration;

use leasehold::testing::TestStore;
use leasehold::{ErrorKind, Locks, MAX_LOCKS_PER_REQUEST, MAX_PERMITS, Result};

use crate::{client, kind, namespace};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn bad_input_is_refused_with_its_limit_and_claims_nothing() -> Result<()> {
    let locks = TestStore::new().client()?;
    for (request, cause) in [
        (locks.request(""), "1 to 512 bytes"),
        (locks.request("é".repeat(257)), "not 514"),
        (locks.request("a").permits(0), "1 to 10000 permits"),
        (locks.request("a").permits(MAX_PERMITS + 1), "1 to 10000 permits"),
        (locks.request("a").label("x".repeat(257)), "at most 256 bytes"),
        (locks.request("a").max_hold(Duration::ZERO), "above zero"),
        (locks.request("a").min_hold(SECOND * 2).max_hold(SECOND), "above the max_hold"),
    ] {
        let error = request.acquire().await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(kind(locks.lock_all([""; 0]).await), ErrorKind::InvalidInput);
    assert_eq!(kind(locks.lock_all(["a", ""]).await), ErrorKind::InvalidInput);
    assert_eq!(kind(locks.lock_all((0_u64..).map(|n| n.to_string())).await), ErrorKind::InvalidInput);
    assert!(locks.list("").next_page().await?.is_none());
    assert_eq!(locks.lock_all(["a", "b", "a"]).await?.guards().len(), 2);
    assert!(locks.lock_all((0..MAX_LOCKS_PER_REQUEST).map(|n| n.to_string())).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn the_longest_durations_are_no_limits() -> Result<()> {
    let locks = Locks::in_memory()?;
    let guard = locks.request(namespace()).wait(Duration::MAX).max_hold(Duration::MAX).acquire().await?;
    assert!(tokio::time::timeout(SECOND / 50, guard.lost()).await.is_err());
    guard.release().await?;
    locks.close_within(Duration::MAX).await
}

#[tokio::test]
async fn a_routes_max_hold_bounds_every_request() -> Result<()> {
    let store = format!("stores.default = {{backend = 'memory', namespace = '{}'}}", namespace());
    let locks =
        client(&format!("{store}\nroutes = [{{prefix = 'a', store = 'default', max_hold = '50ms'}}]"))?;
    assert_eq!(kind(locks.request("a").min_hold(SECOND).acquire().await), ErrorKind::InvalidInput);
    let stuck = locks.request("a").max_hold(SECOND * 60).acquire().await?;
    let next = locks.request("a").wait(SECOND * 20).acquire().await?;
    assert!(stuck.loss() == Some(leasehold::Loss::MaxHold) && next.token() > stuck.token());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn two_tasks_of_one_owner_share_the_lock_that_both_waited_for() -> Result<()> {
    let locks = TestStore::new().client()?;
    let (held, owner) = (locks.lock("a").await?, locks.owner());
    let (first, second, ()) = tokio::try_join!(owner.lock("a"), owner.lock("a"), held.release())?;
    assert_eq!(first.token(), second.token());
    drop((first, second));
    assert!(locks.try_lock("a").await?.is_some());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_owner_neither_upgrades_nor_reenters_a_lost_lock() -> Result<()> {
    let store = TestStore::new();
    let owner = store.client()?.owner();
    let both = owner.request_all(["a", "b"]).shared().acquire().await?;
    assert_eq!(Some(owner.request("b").shared().acquire().await?.token()), both.token("b"));
    assert_eq!(kind(owner.lock("a").await), ErrorKind::InvalidInput);
    assert!(store.lose("a"));
    assert_eq!(kind(owner.request("a").shared().acquire().await), ErrorKind::Lost);
    assert_eq!(kind(both.release().await), ErrorKind::Lost);
    owner.lock("a").await?.release().await
}

#[tokio::test(start_paused = true)]
async fn a_lock_lost_while_the_next_is_awaited_is_taken_again() -> Result<()> {
    let store = TestStore::new();
    let locks = store.client()?;
    let second = locks.lock("b").await?;
    let disturb = async {
        tokio::time::sleep(SECOND).await;
        assert!(store.lose("a"));
        second.release().await
    };
    let (both, ()) = tokio::try_join!(locks.lock_all(["b", "a"]), disturb)?;
    assert!(both.is_held());
    Ok(())
}

#[tokio::test]
async fn a_routes_max_hold_binds_a_lock_that_was_entered_while_its_request_waited_for_another() -> Result<()>
{
    let store = format!("stores.default = {{backend = 'memory', namespace = '{}'}}", namespace());
    let locks =
        client(&format!("{store}\nroutes = [{{prefix = 'a', store = 'default', max_hold = '300ms'}}]"))?;
    let (owner, _in_the_way) = (locks.owner(), locks.lock("b").await?);
    let enter = async {
        while locks.inspect("b").await?.len() < 2 {
            tokio::task::yield_now().await;
        }
        owner.lock_all(["a"]).await
    };
    let entered = tokio::select! {
        both = owner.lock_all(["a", "b"]) => panic!("{both:?}"),
        entered = enter => entered?,
    };
    let _next = locks.request("a").wait(SECOND * 10).acquire().await?;
    assert_eq!(entered.loss(), Some(leasehold::Loss::MaxHold));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_listing_shows_the_time_that_calls_have_waited_inside_their_process() -> Result<()> {
    let locks = TestStore::new().client()?;
    let guard = locks.lock("a").await?;
    let mut waiters = tokio::task::JoinSet::new();
    for _ in 0..30 {
        waiters.spawn(locks.request("a").acquire());
    }
    tokio::time::sleep(Duration::from_secs(20)).await;
    guard.release().await?;
    for _ in 0..15 {
        waiters.join_next().await.unwrap().unwrap()?.release().await?;
    }
    tokio::time::sleep(Duration::from_millis(10)).await;
    let ages: Vec<_> = locks.inspect("a").await?.iter().map(|claim| claim.age().as_secs()).collect();
    assert!(ages.len() > 1 && ages.iter().all(|age| *age >= 19), "{ages:?}");
    Ok(())
}
