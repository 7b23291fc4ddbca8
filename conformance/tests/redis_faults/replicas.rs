//! `min_replicas`, and what a failover does without it.

use std::time::Duration;

use leasehold::{ErrorKind, Loss, Severity};
use leasehold_testbed::Topology;
use tokio::time::{sleep, timeout};

use crate::scene::{IMPATIENT, LONG, PATIENCE, SHORT, Scene, Waiter, assert_fails, client, findings, regain};

#[tokio::test]
async fn nothing_is_granted_or_renewed_while_replication_is_blocked() {
    let scene = Scene::new(Topology::redis_replicated(1)).await;
    let locks = client(&(scene.table(SHORT) + IMPATIENT)).await;
    let held = locks.lock("held").await.unwrap();

    scene.redis.isolate(1).await.unwrap();
    assert_fails(locks.lock("job").await, ErrorKind::Unavailable, "min_replicas is 1");
    assert_eq!(timeout(SHORT, held.lost()).await.unwrap(), Loss::Expired);
    assert!(findings(&locks, Severity::Error).await.contains("nothing is granted"));

    scene.redis.rejoin(1).await.unwrap();
    assert!(regain(&locks, "job").await.is_held());
}

/// `WAIT` counts only the writes of its own connection, and the second attempt has a new one.
#[tokio::test]
async fn an_acquire_that_is_repeated_on_a_new_connection_waits_for_the_replica_too() {
    let scene = Scene::new(Topology::redis_replicated(1)).await;
    let (locks, link) = scene.linked(LONG, IMPATIENT).await;
    locks.lock("job").await.unwrap().release().await.unwrap();

    scene.redis.member(1).freeze();
    link.spare_new_connections();
    link.drop_replies();
    assert_fails(locks.lock("job").await, ErrorKind::Unavailable, "min_replicas is 1");
}

#[tokio::test]
async fn a_hand_over_counts_only_once_the_replica_has_it() {
    let scene = Scene::new(Topology::redis_replicated(1)).await;
    let held = scene.client(LONG).await.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&client(&(scene.table(LONG) + IMPATIENT)).await, "job").await;

    scene.redis.member(1).freeze();
    held.release().await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert!(waiter.is_waiting());
    scene.redis.member(1).thaw();
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn after_a_failover_that_forgets_a_grant_the_next_token_is_higher() {
    let scene = Scene::new(Topology::redis_sentinel(1)).await;
    let locks = scene.unpausing(LONG).await;
    assert!(findings(&locks, Severity::Note).await.contains("raise min_replicas"));
    scene.redis.isolate(1).await.unwrap();
    let first = locks.lock("job").await.unwrap();

    scene.redis.fail_over().await.unwrap();
    let second = regain(&scene.unpausing(LONG).await, "job").await;
    assert!(second.token() > first.token());
}

#[tokio::test]
async fn a_replica_as_the_endpoint_grants_nothing_and_check_says_why() {
    let scene = Scene::new(Topology::redis_replicated(1)).await;
    let replica = scene.redis.member(1).address();
    let locks = client(&format!("backend = 'redis'\nendpoints = ['{replica}']\n{IMPATIENT}")).await;
    assert_fails(timeout(PATIENCE, locks.lock("job")).await.unwrap(), ErrorKind::Unavailable, "READONLY");
    assert!(findings(&locks, Severity::Error).await.contains("it is a replica"));
}
