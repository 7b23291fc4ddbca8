//! What a client costs the server's other users.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use leasehold::Locks;
use leasehold_testbed::{Topology, eventually};
use tokio::time::{sleep, timeout};

use crate::scene::{LONG, PATIENCE, SHORT, Scene, client};

const SESSIONS: &str = "pg_stat_activity WHERE usename = current_database()";

#[tokio::test]
async fn a_client_that_holds_waits_or_has_been_busy_keeps_one_connection() {
    let scene = Scene::new().await;
    let holder = scene.client(SHORT * 2).await;
    let cycles = async |task| {
        for _ in 0..20 {
            holder.lock(format!("name/{task}")).await?.release().await?;
        }
        leasehold::Result::<()>::Ok(())
    };
    try_join_all((0..32).map(cycles)).await.unwrap();
    let guard = holder.lock("a").await.unwrap();
    let (locks, link) = scene.linked(SHORT * 2, "").await;
    let waiter = scene.enqueue(&locks, "a").await;
    waiter.keeps_waiting().await;
    scene.until(&format!("SELECT count(*) = 2 FROM {SESSIONS}")).await;

    // Only a notification can wake it now.
    link.hold_requests();
    guard.release().await.unwrap();
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn a_holder_and_a_waiter_need_no_second_connection() {
    let scene = Scene::new().await;
    scene.sql("ALTER ROLE ROLE_NAME CONNECTION LIMIT 1").await;
    let locks = scene.client(SHORT).await;
    let guard = locks.lock("a").await.unwrap();
    let waiter = scene.enqueue(&locks, "a").await;
    sleep(SHORT + SHORT / 3).await;
    guard.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();
}

#[tokio::test]
async fn a_call_that_is_refused_a_connection_waits_for_one() {
    let scene = Scene::new().await;
    scene.sql("ALTER ROLE ROLE_NAME CONNECTION LIMIT 0").await;
    let (locks, link) = scene.linked(LONG, "retry_attempts = 1\nretry_interval = '10ms'").await;
    let make_room = async {
        let dialled = || async { Ok((link.sent().connections >= 6).then_some(())) };
        eventually("several dials", PATIENCE, dialled).await.unwrap();
        scene.sql("ALTER ROLE ROLE_NAME CONNECTION LIMIT 1").await;
        Ok(())
    };
    assert!(tokio::try_join!(locks.lock("a"), make_room).unwrap().0.is_held());
}

#[tokio::test]
async fn waiters_leave_no_listen_on_a_poolers_connections() {
    let scene = Scene::on(Topology::postgres_pooled()).await;
    let _guard = scene.client(LONG).await.lock("a").await.unwrap();
    for _ in 0..3 {
        let locks = scene.client(LONG).await;
        locks.request("a").wait(Duration::from_millis(200)).acquire().await.unwrap_err();
        locks.close().await.unwrap();
    }
    // Each open transaction has another of the pooler's connections.
    let url = format!("postgres://app@{}/app", scene.servers.member(1).address());
    let mut open = Vec::new();
    for _ in 0..scene.count(SESSIONS).await {
        let (session, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        session.batch_execute("BEGIN").await.unwrap();
        assert_eq!(session.query_typed("SELECT pg_listening_channels()", &[]).await.unwrap().len(), 0);
        open.push(session);
    }
}

#[tokio::test]
async fn a_hand_over_that_waits_for_the_standby_holds_up_no_notification_of_another_database() {
    let scene = Scene::on(Topology::postgres_standby()).await;
    let table = scene.table(LONG) + "request_timeout = '60s'";
    let guard = client(&table).await.lock("a").await.unwrap();
    let waiter = scene.enqueue(&client(&table).await, "a").await;
    scene.servers.member(1).freeze();
    drop(guard);
    scene.until_waiting(1, "SyncRep").await;
    let other = scene.servers.member(0).postgres_in("postgres").await.unwrap();
    other.batch_execute("SET lock_timeout = '5s'; NOTIFY orders").await.unwrap();
    scene.servers.member(1).thaw();
    waiter.granted().await.release().await.unwrap();
}

#[tokio::test]
async fn the_back_of_a_crowd_stops_listening_while_it_moves_and_all_are_served_in_order() {
    const CROWD: usize = 60;
    let scene = Scene::on(Topology::postgres().args(["log_statement=all"])).await;
    let guard = scene.client(LONG).await.lock("a").await.unwrap();
    let clients = join_all((0..CROWD).map(|_| scene.client(LONG))).await;
    let served = std::cell::RefCell::new(Vec::new());
    let turn = async |locks: &Locks| {
        let guard = locks.request("a").wait(PATIENCE * 2).acquire().await?;
        served.borrow_mut().push(guard.token());
        guard.release().await
    };
    let open = async {
        scene.until_claims_are(CROWD + 1).await;
        guard.release().await
    };
    tokio::try_join!(try_join_all(clients.iter().map(turn)), open).unwrap();
    assert!(served.borrow().is_sorted());

    // A session that stopped listening and began again did so while it waited.
    let log = std::fs::read_to_string(scene.servers.member(0).folder().with_extension("log")).unwrap();
    let listens = log.matches("statement: LISTEN").count();
    assert!(listens > CROWD, "{listens} of {CROWD} waiters listened, and none rested");
}

#[tokio::test]
async fn a_record_is_never_read_from_a_standby_that_takes_the_primarys_place_behind_a_pooler() {
    let scene = Scene::on(Topology::postgres_pooled()).await;
    let locks = client(&(scene.table(LONG) + "retry_attempts = 0")).await;
    locks.lock("a").await.unwrap().release().await.unwrap();
    locks.marks("").await.unwrap();
    // The client's connection to the pooler outlives the server's.
    let server = scene.servers.member(0);
    server.kill();
    std::fs::write(server.folder().join("data/standby.signal"), "").unwrap();
    server.spawn().unwrap();
    let is_back =
        || async { Ok(Some(scene.servers.member(1).postgres().await?.simple_query("SELECT").await?)) };
    eventually("the standby", PATIENCE, is_back).await.unwrap();
    let refusal = timeout(PATIENCE, locks.marks("")).await.unwrap().unwrap_err();
    assert_eq!(refusal.kind(), leasehold::ErrorKind::Unavailable);
}
