//! A mark is a key on a lease, and a new leader restarts every lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use leasehold::Locks;
use leasehold_testbed::{Tls, Topology, eventually};
use tokio::sync::SetOnce;
use tokio::time::sleep;

use crate::scene::{LONG, Scene, until};
use crate::tap::Rule;

const PERIOD: Duration = Duration::from_secs(10);

async fn a_mark_ends_on_time_after_an_election(topology: Topology) {
    let scene = Scene::new(topology).await;
    let (locks, began) = (scene.client(LONG).await, Instant::now());
    let run = || locks.request("nightly").once_per(PERIOD).try_acquire();
    run().await.unwrap().unwrap().complete().await.unwrap();

    sleep(PERIOD / 2).await;
    let restarted = Instant::now();
    scene.etcd.member(0).restart().await.unwrap();
    let due = eventually("the next run", 2 * PERIOD, || async { Ok(run().await?) }).await.unwrap();
    assert!(began.elapsed() >= PERIOD, "it was due after {:?}", began.elapsed());
    assert!(restarted.elapsed() < PERIOD, "it lasted as long as its restarted lease");

    due.complete().await.unwrap();
    locks.close().await.unwrap();
    let left = || async { Ok((scene.leases().await == 1).then_some(())) };
    eventually("one lease", PERIOD / 6, left).await.unwrap();
}

#[tokio::test]
async fn an_election_does_not_prolong_a_mark() {
    a_mark_ends_on_time_after_an_election(Topology::etcd(1)).await;
}

#[tokio::test]
async fn an_election_does_not_prolong_a_mark_over_tls() {
    a_mark_ends_on_time_after_an_election(Topology::etcd(1).tls(Tls::Mutual)).await;
}

#[tokio::test]
async fn a_mark_outlives_an_election_where_etcd_tells_no_date() {
    let scene = Scene::new(Topology::etcd(1)).await;
    let (locks, _tap) = scene.tapped(LONG, "").await;
    let run = || locks.request("nightly").once_per(LONG).try_acquire();
    run().await.unwrap().unwrap().complete().await.unwrap();
    scene.etcd.member(0).restart().await.unwrap();
    assert!(run().await.unwrap().is_none());
}

async fn succeed(locks: &Locks, name: &str, period: Duration) {
    locks.request(name).once_per(period).acquire().await.unwrap().complete().await.unwrap();
}

#[tokio::test]
async fn many_marks_share_leases_and_requests() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "").await;
    link.delay(Duration::from_millis(10));
    let names: Vec<_> = (0..1_000).map(|number| format!("job{number}")).collect();
    let before = scene.etcd.requests().await.unwrap();
    join_all(names.iter().map(|name| succeed(&locks, name, LONG))).await;
    assert_eq!(locks.marks("").await.unwrap().len(), names.len());

    let requests = scene.etcd.requests().await.unwrap() - before;
    assert!(requests < 600, "1,000 runs took {requests} requests");
    let leases = scene.leases().await;
    assert!(leases < 20, "1,000 marks took {leases} leases");
}

#[tokio::test]
async fn marks_fit_a_server_that_allows_few_operations() {
    let scene = Scene::new(Topology::etcd(1).args(["--max-txn-ops=10"])).await;
    let locks = scene.client(LONG).await;
    let names: Vec<_> = (0..100).map(|number| format!("job{number}")).collect();
    join_all(names.iter().map(|name| succeed(&locks, name, LONG))).await;
    assert_eq!(locks.marks("").await.unwrap().len(), names.len());
}

#[tokio::test]
async fn a_shared_lease_goes_with_its_last_mark_and_no_sooner() {
    let scene = Scene::single().await;
    let (locks, other) = (scene.client(LONG).await, scene.client(LONG).await);
    succeed(&locks, "first", LONG).await;
    succeed(&locks, "second", LONG).await;
    assert_eq!(scene.leases().await, 2, "one is for claims");

    assert!(other.clear_mark("first").await.unwrap());
    assert_eq!(other.marks("").await.unwrap().len(), 1);
    assert!(other.clear_mark("second").await.unwrap());
    assert_eq!(scene.leases().await, 1);
    succeed(&locks, "third", LONG).await;
    assert_eq!(other.marks("").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_mark_that_arrives_while_its_lease_is_found_empty_is_kept() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    succeed(&locks, "first", LONG).await;

    // The clearer's second look at the lease finds it empty, and is held back while the next mark arrives.
    let (clearer, tap) = scene.tapped(LONG, "").await;
    let deleted = Arc::new(SetOnce::new());
    tap.set("DeleteRange", Rule { held_until: Some(deleted.clone()), ..Rule::default() });
    let listed = Arc::new(SetOnce::new());
    let interfere = async {
        until("the delete", || tap.calls("DeleteRange") > 0).await;
        let (looks, requests) = (tap.calls("LeaseTimeToLive"), scene.etcd.requests().await.unwrap());
        tap.set("LeaseTimeToLive", Rule { held_until: Some(listed.clone()), ..Rule::default() });
        deleted.set(()).unwrap();
        until("the look", || tap.calls("LeaseTimeToLive") > looks).await;
        let arrived = || async { Ok((scene.etcd.requests().await? > requests).then_some(())) };
        eventually("the look to arrive", PERIOD, arrived).await.unwrap();
        succeed(&locks, "second", LONG).await;
        listed.set(()).unwrap();
    };
    let (cleared, ()) = tokio::join!(clearer.clear_mark("first"), interfere);
    assert!(cleared.unwrap());
    assert_eq!(locks.marks("").await.unwrap()[0].name, "second");
}
