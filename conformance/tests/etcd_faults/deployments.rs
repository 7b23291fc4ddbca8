//! Clusters as people run them: unevenly tuned, behind proxies, or mixed up.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use leasehold::ErrorKind;
use leasehold::backend::{Endpoint, LockBackend, Settings, Severity};
use leasehold_etcd::EtcdBackend;
use leasehold_testbed::Topology;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::scene::{LONG, SHORT, Scene, client, until, until_renewed};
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

    let connections = link.sent().connections;
    sleep(Duration::from_secs(7)).await;
    held.release().await.unwrap();
    assert!(waiter.granted().await.is_held());
    assert_eq!(link.sent().connections, connections);
}

async fn renew_and_hand_over_through_grpc_proxy(topology: Topology) {
    let scene = Scene::new(topology).await;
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
async fn locks_are_renewed_and_handed_over_through_grpc_proxy() {
    renew_and_hand_over_through_grpc_proxy(Topology::etcd(1)).await;
}

/// Servers before 3.5.28 take the proxy's keepalives, which have no login. The next test stands in for later ones.
#[tokio::test]
async fn locks_are_renewed_and_handed_over_through_grpc_proxy_with_a_login() {
    renew_and_hand_over_through_grpc_proxy(Topology::etcd(1).auth()).await;
}

#[tokio::test]
async fn locks_are_kept_although_a_proxy_answers_no_keepalive_of_a_login() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let (locks, tap) = scene.tapped(2 * SHORT, "").await;
    let elsewhere = tap::number(1, 1);
    tap.set(
        "LeaseKeepAlive",
        Rule { held_until: Some(Arc::default()), in_request: elsewhere, ..Rule::default() },
    );
    let held = locks.lock("job").await.unwrap();
    for _ in 0..5 {
        until_renewed(&held, 2 * SHORT).await;
        scene.assert_covers(&held).await;
    }
    assert_eq!(tap.calls("LeaseKeepAlive"), 1);
    held.release().await.unwrap();
}

#[tokio::test]
async fn endpoints_of_different_clusters_are_refused_by_a_lock_and_by_check() {
    // Two installs with default settings have the same cluster id. A lone member never dials its peer address.
    let peer = "http://127.0.0.1:2380";
    let alike = [format!("--initial-advertise-peer-urls={peer}"), format!("--initial-cluster=m0={peer}")];
    let start = || Scene::new(Topology::etcd(1).args(alike.clone()));
    let (scene, other) = tokio::join!(start(), start());
    let stranger = other.etcd.member(0).address();
    let locks =
        client(&scene.table(LONG).replace("endpoints = [", &format!("endpoints = [{stranger:?}, "))).await;

    let error = locks.lock("job").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Misconfigured, "{error}");
    assert!(error.to_string().contains("different clusters"), "{error}");
    let report = locks.check().await;
    assert_eq!(report.worst(), Some(Severity::Error));
    assert!(format!("{report:?}").contains("different clusters"), "{report:?}");
}

#[tokio::test]
async fn the_time_is_the_members_or_none_and_an_outage_is_an_error() {
    let scene = Scene::single().await;
    let (locks, tap) = scene.tapped(LONG, "").await;
    let backend_at = |address: &str| {
        let mut settings = Settings::default();
        let (host, port) = address.split_once(':').unwrap();
        settings.endpoints = vec![Endpoint::new(host, port.parse().unwrap())];
        EtcdBackend::new(settings, locks.runtime().clone()).unwrap()
    };
    let direct = backend_at(&scene.etcd.member(0).address());
    let before = SystemTime::now();
    let time = direct.time().await.unwrap().unwrap();
    assert!(before < time.at + time.resolution && time.at <= SystemTime::now(), "{time:?}");
    assert_eq!(backend_at(&tap.address).time().await.unwrap(), None);

    // This way takes the client's connection and one for the time, as if the process then had no more descriptors.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let scarce = backend_at(&listener.local_addr().unwrap().to_string());
    let member = scene.etcd.member(0).address();
    tokio::spawn(async move {
        for _ in 0..2 {
            let (mut client, _) = listener.accept().await.unwrap();
            let mut member = TcpStream::connect(&member).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut member).await });
        }
    });
    let first = scarce.time().await.unwrap().unwrap();
    let later = scarce.time().await.unwrap().expect("the first reading is carried forward");
    assert!(first.at < later.at && later.at <= SystemTime::now(), "{first:?} {later:?}");

    scene.etcd.member(0).kill();
    assert_eq!(direct.time().await.unwrap_err().kind(), ErrorKind::Unavailable);
}
