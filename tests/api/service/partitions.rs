//! How partitions move.

use std::collections::BTreeSet;
use std::future::{pending, ready};

use leasehold::testing::TestStore;
use leasehold::{ErrorKind, Locks, MAX_PARTITIONS, Result};
use tokio::time::{Instant, sleep};

use super::{Journal, MINUTE, SECOND};
use crate::kind;

/// Starts a replica whose work stops at once. It notes each partition that it begins.
fn replica(store: &TestStore, count: u32, begun: &Journal<u32>) -> Result<Locks> {
    let (locks, begun) = (store.client()?, begun.clone());
    tokio::spawn(locks.partitions("orders", count).run(move |index, term| {
        begun.note(index);
        async move { term.stopping().await }
    }));
    Ok(locks)
}

async fn owned(locks: &Locks) -> Result<usize> {
    let (mut listing, mut count) = (locks.list("orders/partition/"), 0);
    while let Some(page) = listing.next_page().await? {
        count += page.len();
    }
    Ok(count)
}

#[tokio::test(start_paused = true)]
async fn a_large_fleet_settles_a_join_and_a_departure_in_two_seconds_with_the_fewest_moves() -> Result<()> {
    let (store, begun) = (TestStore::new(), Journal::new());
    let fleet: Vec<_> = (0..49).map(|_| replica(&store, 1000, &begun)).collect::<Result<_>>()?;
    sleep(SECOND * 4).await;
    let before = begun.entries().len();
    let newcomer = replica(&store, 1000, &begun)?;
    sleep(SECOND * 2).await;
    assert_eq!((begun.entries().len() - before, owned(&newcomer).await?), (20, 1000));
    fleet[7].close().await?;
    sleep(SECOND * 2).await;
    assert_eq!((begun.entries().len() - before, owned(&newcomer).await?), (40, 1000));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_partition_pauses_for_half_a_second_in_a_rolling_deploy() -> Result<()> {
    let (store, begun) = (TestStore::new(), Journal::new());
    let old: Vec<_> = (0..3).map(|_| replica(&store, 16, &begun)).collect::<Result<_>>()?;
    for locks in old {
        sleep(SECOND).await;
        let new = replica(&store, 16, &begun)?;
        sleep(SECOND * 2 / 5).await;
        assert_eq!(owned(&new).await?, 16);
        locks.close().await?;
        sleep(SECOND / 4).await;
        assert_eq!(owned(&new).await?, 16);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn work_that_ignores_a_move_is_dropped_after_its_grace() -> Result<()> {
    let (store, begun) = (TestStore::new(), Journal::new());
    tokio::spawn(store.client()?.partitions("orders", 2).grace(SECOND * 8).run(|_, _| pending::<()>()));
    sleep(SECOND).await;
    let _second = replica(&store, 2, &begun)?;
    sleep(SECOND * 7).await;
    assert_eq!(begun.entries(), [0; 0]);
    sleep(SECOND * 3).await;
    assert_eq!(begun.entries(), [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_keeps_failing_is_retried_slowly_and_holds_up_no_other() -> Result<()> {
    let (store, failures) = (TestStore::new(), Journal::new());
    for _ in 0..4 {
        let failures = failures.clone();
        tokio::spawn(store.client()?.partitions("orders", 8).run(move |index, term| {
            let failures = failures.clone();
            async move {
                if index == 3 {
                    failures.note(Instant::now());
                    return Err("a poisoned message");
                }
                term.stopping().await;
                Ok(())
            }
        }));
        sleep(MINUTE).await;
        let page = store.client()?.list("orders/partition/").next_page().await?.unwrap_or_default();
        let names: BTreeSet<_> =
            page.into_iter().map(|claim| claim.name).filter(|name| !name.ends_with('3')).collect();
        assert_eq!(names.len(), 7, "{names:?}");
    }
    assert!((10..60).contains(&failures.entries().len()), "{} failures", failures.entries().len());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_loses_one_of_its_claims_comes_back_to_its_share() -> Result<()> {
    for name in ["orders/partition/2", "orders/members/4", "orders/count"] {
        let (store, begun) = (TestStore::new(), Journal::new());
        let locks = replica(&store, 4, &begun)?;
        sleep(SECOND).await;
        assert!(store.lose(name));
        sleep(SECOND * 3).await;
        assert!(begun.entries().len() > 4 && owned(&locks).await? == 4, "{name}: {:?}", begun.entries());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_bad_count_or_name_is_refused() -> Result<()> {
    let locks = TestStore::new().client()?;
    for (name, count) in [("orders", 0), ("orders", MAX_PARTITIONS + 1), ("", 1), (&"x".repeat(505), 1)] {
        assert_eq!(kind(locks.partitions(name, count).run(|_, _| ready(())).await), ErrorKind::InvalidInput);
    }
    Ok(())
}
