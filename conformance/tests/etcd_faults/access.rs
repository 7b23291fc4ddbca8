//! Logins, permissions and certificates.

use std::path::Path;

use etcd_client::Permission;
use leasehold::{Error, ErrorKind, Locks};
use leasehold_testbed::{Credentials, Tls, Topology, eventually};

use crate::scene::{LONG, PROMPTLY, SHORT, Scene, client, until_renewed};

const PASSWORD: &str = Credentials::CLIENT.password;

/// The error of a first `lock`, which like the client and its report must not show `secret`.
async fn refusal(table: &str, secret: &str) -> Error {
    let locks = client(table).await;
    let error = locks.lock("job").await.unwrap_err();
    let shown = format!("{error} {error:?} {locks:?} {:?}", locks.check().await);
    assert!(!shown.contains(secret), "{shown}");
    error
}

fn without(table: &str, keys: &[&str]) -> String {
    let kept = table.lines().filter(|line| !keys.iter().any(|key| line.starts_with(key)));
    kept.map(|line| format!("{line}\n")).collect()
}

#[tokio::test]
async fn a_wrong_or_missing_login_is_denied_and_shows_no_secret() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let table = scene.table(LONG);
    let wrong = refusal(&table.replace(PASSWORD, "marker-4e1d"), "marker-4e1d").await;
    assert_eq!(wrong.kind(), ErrorKind::Denied, "{wrong}");
    let missing = refusal(&without(&table, &["username", "password"]), PASSWORD).await;
    assert_eq!(missing.kind(), ErrorKind::Denied, "{missing}");

    scene.etcd.member(0).kill();
    let down = refusal(&(table + "retry_attempts = 0\n"), PASSWORD).await;
    assert_eq!(down.kind(), ErrorKind::Unavailable, "{down}");
}

#[tokio::test]
async fn credentials_do_no_harm_where_none_are_checked() {
    let scene = Scene::single().await;
    let locks = client(&(scene.table(LONG) + "username = \"app\"\npassword = \"early\"\n")).await;
    locks.lock("job").await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn reading_and_writing_the_namespace_is_all_that_a_user_needs() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let mut admin = scene.admin().await;
    admin.role_add("locks").await.unwrap();
    admin.role_grant_permission("locks", Permission::read_write("shop/").with_prefix()).await.unwrap();
    admin.user_add("least", PASSWORD, None).await.unwrap();
    admin.user_grant_role("least", "locks").await.unwrap();
    let table = scene.table(SHORT).replace("\"app\"", "\"least\"");

    let locks = client(&table).await;
    let held = locks.try_lock("job").await.unwrap().unwrap();
    let waiter = scene.enqueue(&locks, "job").await;
    until_renewed(&held, SHORT).await;
    assert_eq!(locks.list("").next_page().await.unwrap().unwrap().len(), 2);
    assert!(locks.evict("job", held.token()).await.unwrap());
    waiter.granted().await.release().await.unwrap();
    drop(held);
    assert!(locks.check().await.stores[0].error.is_none());
    locks.erase_namespace().await.unwrap();
    locks.close().await.unwrap();
    assert_eq!(admin.leases().await.unwrap().leases(), []);

    let outside = refusal(&table.replace("\"shop\"", "\"shop2\""), PASSWORD).await;
    assert_eq!(outside.kind(), ErrorKind::Denied, "{outside}");
}

async fn hand_over(scene: &Scene, holder: &Locks, waiter: &Locks, name: &'static str) {
    let held = holder.lock(name).await.unwrap();
    let waiter = scene.enqueue(waiter, name).await;
    scene.until_watches_are(2).await;
    held.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();
    scene.until_watches_are(1).await;
}

#[tokio::test]
async fn calls_and_new_watches_outlive_their_token() {
    let key = Path::new(env!("CARGO_TARGET_TMPDIR")).join("etcd-jwt-key");
    std::fs::write(&key, "signs the tokens of one test").unwrap();
    let jwt = format!("--auth-token=jwt,sign-method=HS256,priv-key={},ttl=2s", key.display());
    let scene = Scene::new(Topology::etcd(1).auth().args([jwt])).await;
    let (holder, locks) = (scene.client(LONG).await, scene.client(LONG).await);
    let held = holder.lock("standing").await.unwrap();
    let standing = scene.enqueue(&locks, "standing").await;
    scene.until_watches_are(1).await;

    let younger = scene.admin().await;
    let expired = || async { Ok(younger.clone().get("any", None).await.err()) };
    eventually("the tokens to expire", PROMPTLY, expired).await.unwrap();
    hand_over(&scene, &holder, &locks, "after-expiry").await;

    // Any change of users outdates every token.
    scene.admin().await.user_add("another", PASSWORD, None).await.unwrap();
    hand_over(&scene, &holder, &locks, "after-change").await;

    held.release().await.unwrap();
    assert!(standing.granted().await.is_held());
}

#[tokio::test]
async fn a_wrong_ca_and_a_missing_client_certificate_are_named() {
    let scene = Scene::new(Topology::etcd(1).tls(Tls::Mutual)).await;
    let (table, files) = (scene.table(LONG), scene.etcd.certificates().unwrap());
    let key = std::fs::read_to_string(&files.key_file).unwrap();
    let secret = key.lines().nth(1).unwrap();
    client(&table).await.lock("job").await.unwrap().release().await.unwrap();

    let unrelated =
        format!("{}tls.ca_file = {:?}\n", without(&table, &["tls.ca_file"]), files.unrelated_ca_file);
    let error = refusal(&unrelated, secret).await;
    assert_eq!(error.kind(), ErrorKind::Misconfigured, "{error}");
    assert!(error.to_string().contains("ca_file"), "{error}");

    let error = refusal(&without(&table, &["tls.cert_file", "tls.key_file"]), secret).await;
    // The server's alert races with the reset of the connection, which alone proves no refusal.
    let alerted = error.to_string().contains("alert");
    assert_eq!(error.kind(), if alerted { ErrorKind::Denied } else { ErrorKind::Unavailable }, "{error}");
    assert!(error.to_string().contains("cert_file"), "{error}");
}
