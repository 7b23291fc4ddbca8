//! Logins, TLS, and connections that fail without a word.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use leasehold::ErrorKind;
use leasehold_testbed::{Credentials, Tls, Topology};
use tokio::time::sleep;

use crate::scene::{LONG, SHORT, Scene, client, refusal};

#[tokio::test]
async fn a_release_on_a_forgotten_connection_frees_the_lock_at_its_first_attempt() {
    let scene = Scene::new().await;
    let (locks, link) = scene.linked(LONG, "retry_attempts = 0\nrequest_timeout = '60s'").await;
    let guard = locks.lock("a").await.unwrap();
    link.forget_idle(Duration::from_secs(1));
    sleep(Duration::from_millis(1500)).await;
    tokio::time::timeout(Duration::from_secs(20), guard.release()).await.unwrap().unwrap();
    scene.until_claims_are(0).await;
}

#[tokio::test]
async fn a_waiter_is_woken_without_a_request_also_after_its_listener_was_forgotten() {
    let scene = Scene::new().await;
    let (locks, link) = scene.linked(LONG, "request_timeout = '1s'\napplication_name = 'waiter'").await;
    let guard = scene.client(LONG).await.lock("a").await.unwrap();
    let waiter = scene.enqueue(&locks, "a").await;
    waiter.keeps_waiting().await;
    link.forget_connections();
    // The server still has the forgotten one.
    scene.until("SELECT count(*) > 1 FROM pg_stat_activity WHERE application_name = 'waiter'").await;
    sleep(Duration::from_secs(4)).await;
    waiter.keeps_waiting().await;
    link.hold_requests();
    guard.release().await.unwrap();
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn a_password_is_rotated_under_a_holder_and_a_waiter() {
    let scene = Scene::on(Topology::postgres().auth()).await;
    let (file, old) = (scene.servers.member(0).folder().join("password"), Credentials::CLIENT.password);
    std::fs::write(&file, old).unwrap();
    let table =
        scene.table(SHORT * 2).replace(&format!("password = {old:?}"), &format!("password_file = {file:?}"));
    let guard = client(&table).await.lock("a").await.unwrap();
    let waiter = scene.enqueue(&client(&table).await, "a").await;
    std::fs::write(&file, "new").unwrap();
    scene.sql("ALTER ROLE app PASSWORD 'new'").await;
    scene.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'").await;
    sleep(guard.valid_for()).await;
    guard.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();

    assert_eq!(refusal(&scene.table(LONG)).await.0, ErrorKind::Denied);
    let (kind, message) = refusal(&scene.table(LONG).replace("password", "# password")).await;
    assert!(kind == ErrorKind::Denied && message.contains("password"), "{message}");
}

#[tokio::test]
async fn certificates_are_verified_on_both_sides() {
    let scene = Scene::on(Topology::postgres().auth().tls(Tls::Mutual)).await;
    let table = scene.table(LONG);
    let bound = "tls.server_name = 'localhost'\nsslmode = 'verify-full'\nchannel_binding = 'require'";
    client(&(table.clone() + bound)).await.lock("a").await.unwrap().release().await.unwrap();
    for (table, kind, words) in [
        (table.clone() + "tls.server_name = 'other.invalid'", ErrorKind::Misconfigured, "tls.server_name"),
        (table.replace("/ca.pem", "/unrelated-ca.pem"), ErrorKind::Misconfigured, "tls.ca_file"),
        (table.replace("tls.cert", "# ").replace("tls.key", "# "), ErrorKind::Denied, "certificate"),
        (table.replace("tls.", "# ") + "sslmode = 'disable'", ErrorKind::Denied, "pg_hba.conf"),
        (table.replace("tls.", "# ") + "sslmode = 'require'", ErrorKind::Misconfigured, "sslmode=no-verify"),
        (table.clone() + "sslmode = 'disable'", ErrorKind::Misconfigured, "sslmode"),
    ] {
        let (found, message) = refusal(&table).await;
        assert!(found == kind && message.contains(words), "{found}: {message} for\n{table}");
    }
}

#[tokio::test]
async fn a_wrong_key_is_refused_by_name() {
    let scene = Scene::new().await;
    let (table, address) = (scene.table(LONG), scene.servers.member(0).address());
    for (table, words) in [
        (table.replace(&address, &format!("{address}/elsewhere")), "elsewhere"),
        (table.clone() + "sslmode = 'require'", "TLS"),
        (table.clone() + "channel_binding = 'require'", "channel_binding"),
        (table.clone() + "target_session_attrs = 'standby'", "target_session_attrs"),
        (table.clone() + "options = '-c no_such_setting=1'", "no_such_setting"),
        (table.clone() + "listen_endpoints = ['app:hunter2@127.0.0.1:1']", "listen_endpoints"),
        (table.clone() + "lock_schema = 'a\"; --'", "lock_schema"),
        (table.replace("\"none\"", "\"maybe\""), "failover"),
    ] {
        let (kind, message) = refusal(&table).await;
        assert!(kind == ErrorKind::Misconfigured && message.contains(words), "{kind}: {message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn it_is_cp_only_where_the_config_says_how_it_fails_over() {
    let scene = Scene::new().await;
    for (declared, cp) in [("", false), ("'asynchronous'", false), ("'none'", true), ("'synchronous'", true)]
    {
        let key = if declared.is_empty() { String::new() } else { format!("failover = {declared}") };
        let locks = client(&scene.table(LONG).replace("failover = \"none\"", &key)).await;
        assert_eq!(locks.request(format!("a{key}")).require_cp().acquire().await.is_ok(), cp, "{key}");
    }
}

#[tokio::test]
async fn a_client_that_is_refused_a_second_connection_makes_do_with_one() {
    let scene = Scene::new().await;
    scene.sql("ALTER ROLE ROLE_NAME CONNECTION LIMIT 1").await;
    let (locks, link) = scene.linked(LONG, "retry_attempts = 0").await;
    locks.lock("first").await.unwrap().release().await.unwrap();
    link.delay_replies(SHORT / 30);
    let cycle = async |number| locks.lock(format!("job/{number}")).await?.release().await;
    try_join_all((0..200).map(cycle)).await.unwrap();

    link.heal();
    let (before, began) = (link.sent().connections, Instant::now());
    let cycles = async |task| {
        for round in 0..100 {
            cycle(task * 100 + round).await?;
        }
        leasehold::Result::<()>::Ok(())
    };
    try_join_all((0..4).map(cycles)).await.unwrap();
    let (dials, time) = (link.sent().connections - before, began.elapsed());
    assert!(u128::from(dials) <= 3 + time.as_millis() / 200, "{dials} dials in {time:?}");
}
