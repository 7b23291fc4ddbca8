//! Clusters as people run them: unevenly tuned, behind proxies, restored, or mixed up.

use std::time::Duration;

use leasehold::backend::Severity;
use leasehold_testbed::Topology;
use tokio::time::{sleep, timeout};

use crate::scene::{LONG, SHORT, Scene, client, severity_of, until, until_renewed};
use crate::tap::{self, Rule};

#[tokio::test]
async fn a_longer_ttl_that_only_one_member_would_grant_makes_no_second_holder() {
    let scene = Scene::new(Topology::etcd(3).args(["m2:--election-timeout=3000"])).await;
    // It must follow. The others are quicker to stand, unless they were slow to start.
    if scene.etcd.leader().await.unwrap() == 2 {
        scene.etcd.member(2).kill();
        scene.etcd.leader().await.unwrap();
        scene.etcd.member(2).restart().await.unwrap();
    }
    assert_ne!(scene.etcd.leader().await.unwrap(), 2, "the slow member leads");
    let link = scene.etcd.link().unwrap();
    let held = client(&scene.table_through(&link.address_of(2), SHORT)).await.lock("job").await.unwrap();
    scene.assert_covers(&held).await;
    until_renewed(&held, held.ttl()).await;
    scene.assert_covers(&held).await;
}

#[tokio::test]
async fn a_keepalive_that_was_answered_and_not_applied_extends_nothing() {
    let scene = Scene::single().await;
    let (locks, tap) = scene.tapped(3 * SHORT, "").await;
    let held = locks.lock("job").await.unwrap();

    // A proxy that shares keepalives between its clients can pass on the answer to an earlier one.
    let other = scene.admin().await.lease_grant(6, None).await.unwrap().id();
    tap.set("LeaseKeepAlive", Rule { in_request: tap::number(1, other), ..Rule::default() });
    until("some renewals", || tap.calls("LeaseKeepAlive") > 2).await;
    scene.assert_covers(&held).await;
}

#[tokio::test]
async fn a_release_that_could_not_be_sent_at_first_still_tells_of_a_deleted_key() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "").await;
    let held = locks.lock("job").await.unwrap();
    scene.admin().await.delete(scene.queue("job").await[0].key(), None).await.unwrap();

    link.cut();
    let (connections, release) = (link.sent().connections, tokio::spawn(held.release()));
    until("an attempt", || link.sent().connections > connections).await;
    link.heal();
    release.await.unwrap().expect_err("the lock was not held to its end");
}

#[tokio::test]
async fn a_proxy_that_forgets_idle_connections_delays_no_release_and_no_waiter() {
    let scene = Scene::single().await;
    let (holder, link) = scene.linked(LONG, "").await;
    link.forget_idle(Duration::from_secs(6));
    let held = holder.lock("job").await.unwrap();
    let waiter = scene.enqueue(&client(&link.store_table("shop", LONG)).await, "job").await;

    sleep(Duration::from_secs(7)).await;
    held.release().await.unwrap();
    assert!(waiter.granted().await.is_held());
    assert_eq!(link.sent().connections, 2);
}

#[tokio::test]
async fn locks_are_renewed_and_handed_over_through_grpc_proxy() {
    let scene = Scene::single().await;
    let (proxy, _port) = scene.etcd.member(0).etcd_proxy().await.unwrap();
    let holder = client(&scene.table_through(&proxy, 2 * SHORT)).await;
    let other = client(&scene.table_through(&proxy, LONG)).await;
    let mut pairs = Vec::new();
    for name in ["first", "second", "third"] {
        pairs.push((holder.lock(name).await.unwrap(), scene.enqueue(&other, name).await));
    }
    until_renewed(&pairs[0].0, 2 * SHORT).await;
    until_renewed(&pairs[0].0, 2 * SHORT).await;
    while let Some((held, waiter)) = pairs.pop() {
        assert!(waiter.is_waiting());
        held.release().await.unwrap();
        let granted = timeout(SHORT, waiter.granted()).await.expect("a watch wakes it");
        granted.release().await.unwrap();
    }
    assert!(other.check().await.worst() < Some(Severity::Error));
}

#[tokio::test]
async fn a_revision_that_falls_is_logged_as_an_error() {
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_max_level(tracing::Level::ERROR).with_writer(log.reopen().unwrap()).init();
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    for _ in 0..5 {
        locks.lock("job").await.unwrap().release().await.unwrap();
    }

    scene.etcd.member(0).restart_empty().await.unwrap();
    locks.lock("job").await.unwrap().release().await.unwrap();
    let address = scene.etcd.member(0).address();
    let is_told =
        |line: &str| line.contains(&address) && line.contains("revision") && line.contains("generation");
    until("the error", || std::fs::read_to_string(&log).unwrap().lines().any(is_told)).await;
}

#[tokio::test]
async fn check_refuses_endpoints_of_different_clusters() {
    // Two installs with default settings have the same cluster id. A lone member never dials its peer address.
    let peer = "http://127.0.0.1:2380";
    let alike = [format!("--initial-advertise-peer-urls={peer}"), format!("--initial-cluster=m0={peer}")];
    let start = || Scene::new(Topology::etcd(1).args(alike.clone()));
    let (scene, other) = tokio::join!(start(), start());
    let stranger = other.etcd.member(0).address();
    let table = scene.table(LONG).replace("endpoints = [", &format!("endpoints = [{stranger:?}, "));
    assert_eq!(severity_of(&client(&table).await, "different clusters").await, Some(Severity::Error));
}
