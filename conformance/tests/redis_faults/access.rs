//! Logins, ACLs, databases and TLS.

use leasehold::{ErrorKind, Locks, Severity};
use leasehold_testbed::{Credentials, Tls, Topology};

use crate::scene::{IMPATIENT, LONG, SHORT, Scene, Waiter, assert_fails, client, findings, until_renewed};

const MANUAL: &str = include_str!("../../../docs/stores/redis.md");

/// A client of the user that the manual creates, changed by `rules`.
async fn least_privileged(scene: &Scene, rules: &str) -> Locks {
    let command = MANUAL.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    scene.command(format!("{command} {rules}").trim_end()).await;
    client(&(scene.table(SHORT) + "username = 'app'\npassword = 'PASSWORD'")).await
}

#[tokio::test]
async fn the_acl_in_the_manual_allows_every_call() {
    let scene = Scene::single().await;
    let (locks, other) = (least_privileged(&scene, "").await, least_privileged(&scene, "").await);
    let held = locks.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&other, "job").await;
    until_renewed(&held).await;
    assert_eq!(locks.list("").next_page().await.unwrap().unwrap().len(), 2);
    held.release().await.unwrap();
    assert!(locks.evict("job", waiter.granted().await.token()).await.unwrap());
    locks.erase_namespace().await.unwrap();

    let refusals: Vec<redis::Value> = scene.redis.member(0).redis_command("ACL LOG").await.unwrap();
    assert_eq!(refusals, []);
    assert!(findings(&locks, Severity::Unknown).await.contains("INFO may not be read"));
}

#[tokio::test]
async fn a_user_without_the_keys_or_the_scripts_is_denied_at_once() {
    let scene = Scene::single().await;
    for rules in ["resetkeys ~other:*", "-evalsha -eval", "-time"] {
        assert_fails(least_privileged(&scene, rules).await.lock("job").await, ErrorKind::Denied, "ACL");
    }
}

#[tokio::test]
async fn a_user_without_the_channel_is_told_so_when_it_has_to_wait() {
    let scene = Scene::single().await;
    let locks = least_privileged(&scene, "resetchannels").await;
    let _held = locks.lock("job").await.unwrap();
    assert_fails(locks.lock("job").await, ErrorKind::Denied, "ACL");
    assert!(findings(&locks, Severity::Error).await.contains("+subscribe"));
}

#[tokio::test]
async fn a_missing_login_is_denied() {
    let scene = Scene::new(Topology::redis().auth()).await;
    let anonymous = client(&format!("backend = 'redis'\nendpoints = {:?}", scene.redis.endpoints())).await;
    assert_fails(anonymous.lock("job").await, ErrorKind::Denied, "password");
}

#[tokio::test]
async fn a_url_gives_the_login_and_the_database() {
    let scene = Scene::new(Topology::redis().auth()).await;
    let (Credentials { username, password }, address) =
        (Credentials::CLIENT, scene.redis.member(0).address());
    let in_database = async |number| {
        client(&format!(
            "backend = 'redis'\nendpoints = ['redis://{username}:{password}@{address}/{number}']"
        ))
        .await
    };
    let _held = in_database(2).await.lock("job").await.unwrap();
    assert!(in_database(2).await.try_lock("job").await.unwrap().is_none());
    assert!(in_database(3).await.try_lock("job").await.unwrap().is_some());
    assert_fails(in_database(99).await.lock("job").await, ErrorKind::Misconfigured, "database");
}

#[tokio::test]
async fn a_wrong_ca_and_a_missing_client_certificate_are_named() {
    let scene = Scene::new(Topology::redis().tls(Tls::Mutual)).await;
    let stranger = Scene::new(Topology::redis().tls(Tls::Server)).await;
    let trusting = async |scene_of_ca: &Scene| {
        let (endpoints, ca) = (scene.redis.endpoints(), &scene_of_ca.redis.certificates().unwrap().ca_file);
        client(&format!("backend = 'redis'\nendpoints = {endpoints:?}\ntls.ca_file = {ca:?}\n{IMPATIENT}"))
            .await
    };
    assert_fails(trusting(&stranger).await.lock("job").await, ErrorKind::Misconfigured, "ca_file");
    // The server's alert races with the reset of the connection.
    let error = trusting(&scene).await.lock("job").await.unwrap_err();
    assert!(error.to_string().contains("cert_file"), "{error}");
}

#[tokio::test]
async fn sentinel_and_cluster_work_behind_a_login_and_tls() {
    for topology in [Topology::redis_sentinel(1), Topology::redis_cluster(0)] {
        let scene = Scene::new(topology.auth().tls(Tls::Mutual)).await;
        let held = scene.client(LONG).await.lock("job").await.unwrap();
        let waiter = Waiter::enqueue(&scene.client(LONG).await, "job").await;
        held.release().await.unwrap();
        assert!(waiter.granted().await.is_held());
    }
}
