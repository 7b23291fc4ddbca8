//! A mark is a key on a lease, and a new leader restarts every lease.

use std::time::{Duration, Instant};

use leasehold_testbed::{Tls, Topology, eventually};
use tokio::time::sleep;

use crate::scene::{LONG, Scene};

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
    assert_eq!(scene.etcd.keys("shop/marks").await.unwrap(), [""; 0]);
    assert!(restarted.elapsed() < PERIOD, "it lasted as long as its restarted lease");

    due.complete().await.unwrap();
    locks.close().await.unwrap();
    let left = || async { Ok(Some(scene.admin().await.leases().await?).filter(|it| it.leases().len() == 1)) };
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
