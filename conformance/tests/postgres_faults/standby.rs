//! A primary and its synchronous standby.

use std::time::Duration;

use leasehold::{ErrorKind, Severity};
use leasehold_testbed::Topology;
use tokio::time::sleep;

use crate::scene::{LONG, Scene, Waiter, client, finding};

#[tokio::test]
async fn a_holder_and_a_waiter_keep_their_places_through_a_failover() {
    let scene = Scene::on(Topology::postgres_standby()).await;
    let table = scene.table(Duration::from_secs(40)) + "retry_attempts = 50";
    let guard = client(&table).await.lock("a").await.unwrap();
    let waiter = scene.enqueue(&client(&table).await, "a").await;
    let (token, queued) = (guard.token(), scene.client(LONG).await.inspect("a").await.unwrap()[1].token);
    scene.servers.member(0).kill();
    scene.servers.promote(1).await.unwrap();
    scene.servers.demote(0).await.unwrap();
    scene.servers.wait_ready().await.unwrap();
    waiter.keeps_waiting().await;
    guard.release().await.unwrap();
    let next = waiter.granted().await;
    assert_eq!(next.token(), queued);
    next.release().await.unwrap();
    assert!(token < queued && queued < scene.client(LONG).await.lock("a").await.unwrap().token());
}

#[tokio::test]
async fn a_commit_that_is_cancelled_before_the_standby_has_it_is_no_grant() {
    let scene = Scene::on(Topology::postgres_standby()).await;
    scene.sql("ALTER ROLE app SET client_min_messages = 'error'").await;
    let locks = client(&(scene.table(LONG) + "retry_attempts = 50\nrequest_timeout = '60s'")).await;
    locks.lock("first").await.unwrap().release().await.unwrap();
    scene.servers.member(1).freeze();
    let call = Waiter(tokio::spawn(async move { locks.lock("a").await }));
    scene
        .until("SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        .await;
    // The claim shows on the primary now, where the retry finds it.
    scene.until_claims_are(1).await;
    call.keeps_waiting().await;
    scene.servers.member(1).thaw();
    call.granted().await.release().await.unwrap();
}

#[tokio::test]
async fn a_hand_over_that_is_cancelled_before_the_standby_has_it_is_no_grant() {
    let scene = Scene::on(Topology::postgres_standby()).await;
    let table = scene.table(LONG) + "retry_attempts = 50\nrequest_timeout = '60s'";
    let guard = client(&table).await.lock("a").await.unwrap();
    let waiter = scene.enqueue(&client(&table).await, "a").await;
    waiter.keeps_waiting().await;
    scene.servers.member(1).freeze();
    drop(guard);
    scene
        .until("SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        .await;
    // The waiter is notified, and finds its row granted on the primary.
    scene.until_claims_are(1).await;
    waiter.keeps_waiting().await;
    scene.servers.member(1).thaw();
    waiter.granted().await.release().await.unwrap();
}

#[tokio::test]
async fn a_former_primary_neither_grants_nor_lists() {
    let scene = Scene::on(Topology::postgres_standby()).await;
    let both = scene.client(LONG).await;
    let declared = |failover| scene.table(LONG).replace("synchronous", failover);
    assert_eq!(finding(&both, "standby").await, None);
    assert_eq!(finding(&client(&declared("none")).await, "never promote").await, Some(Severity::Warning));

    let standby = format!(", {:?}", scene.servers.member(1).address());
    let left_behind = scene.table(LONG).replace(&standby, "") + "retry_attempts = 0\nrequest_timeout = '1s'";
    let left_behind = client(&left_behind).await;
    left_behind.lock("a").await.unwrap().release().await.unwrap();
    scene.servers.promote(1).await.unwrap();
    let (grant, listing) = tokio::join!(left_behind.lock("a"), left_behind.inspect("a"));
    assert_eq!([grant.unwrap_err().kind(), listing.unwrap_err().kind()], [ErrorKind::Unavailable; 2]);

    let both = client(&(declared("asynchronous") + "retry_attempts = 0\nrequest_timeout = '1s'")).await;
    assert_eq!(finding(&both, "2 primaries").await, Some(Severity::Error));
    assert_eq!(finding(&both, "none is connected").await, Some(Severity::Error));
}

#[tokio::test]
async fn tokens_rise_after_a_failover_that_loses_commits() {
    let scene = Scene::on(Topology::postgres_standby().args(["synchronous_standby_names="])).await;
    let locks = scene.client(LONG).await;
    assert_eq!(finding(&locks, "synchronous_standby_names is empty").await, Some(Severity::Warning));
    scene.servers.member(1).kill();
    let mut last = None;
    for _ in 0..50 {
        last = Some(locks.lock("a").await.unwrap().token());
    }
    scene.servers.member(0).kill();
    sleep(Duration::from_millis(100)).await;
    scene.servers.member(1).restart().await.unwrap();
    scene.servers.promote(1).await.unwrap();
    assert!(Some(scene.client(LONG).await.lock("a").await.unwrap().token()) > last);
}
