//! Logins, permissions and certificates.

use std::collections::BTreeMap;
use std::future::ready;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use etcd_client::{GetOptions, Permission};
use futures_util::future::try_join_all;
use leasehold::{Error, ErrorKind, Locks, Severity};
use leasehold_testbed::{Credentials, Tls, Topology, eventually};

use crate::scene::{LONG, PROMPTLY, SHORT, Scene, client, config, until, until_renewed};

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

/// The table of a new user, who has this permission alone.
async fn user_with(scene: &Scene, permission: Permission) -> String {
    let mut admin = scene.admin().await;
    admin.role_add("locks").await.unwrap();
    admin.role_grant_permission("locks", permission.with_prefix()).await.unwrap();
    admin.user_add("least", PASSWORD, None).await.unwrap();
    admin.user_grant_role("least", "locks").await.unwrap();
    scene.table(SHORT).replace("\"app\"", "\"least\"")
}

#[tokio::test]
async fn reading_and_writing_the_namespace_is_all_that_a_user_needs() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let table = user_with(&scene, Permission::read_write("shop/")).await;

    let locks = client(&table).await;
    let held = locks.try_lock("job").await.unwrap().unwrap();
    let waiter = scene.enqueue(&locks, "job").await;
    until_renewed(&held, SHORT).await;
    assert_eq!(locks.list("").next_page().await.unwrap().unwrap().len(), 2);
    assert!(locks.evict_now("job", held.token()).await.unwrap());
    waiter.granted().await.release().await.unwrap();
    drop(held);
    locks.request("nightly").once_per(LONG).acquire().await.unwrap().complete().await.unwrap();
    assert_eq!(locks.marks("").await.unwrap().len(), 1);
    assert!(locks.clear_mark("nightly").await.unwrap());
    assert!(locks.check().await.stores[0].error.is_none());
    locks.erase_namespace().await.unwrap();
    locks.close().await.unwrap();
    assert_eq!(scene.admin().await.leases().await.unwrap().leases(), []);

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

/// As when the process has no descriptor left to read its password with.
#[tokio::test]
async fn a_holder_logs_in_again_although_its_credentials_cannot_be_had() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let is_broken = Arc::new(AtomicBool::new(false));
    let fails = is_broken.clone();
    let locks = Locks::builder(config(&scene.table(2 * SHORT))).credentials("default", move |login| {
        ready(if fails.load(SeqCst) { Err("too many open files".into()) } else { Ok(login) })
    });
    let locks = locks.build().unwrap();
    let held = locks.lock("job").await.unwrap();

    is_broken.store(true, SeqCst);
    // This ends the user's tokens.
    scene.admin().await.user_change_password(Credentials::CLIENT.username, PASSWORD).await.unwrap();
    until_renewed(&held, 2 * SHORT).await;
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

#[tokio::test]
async fn a_denial_names_the_missing_right_and_the_real_prefix() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let table = user_with(&scene, Permission::read("shop/")).await;
    for (namespace, right) in
        [("shop", r#"write on the prefix "shop/""#), ("shop.prod", r#"read on the prefix "shop%2Eprod/""#)]
    {
        let error = refusal(&table.replace("\"shop\"", &format!("{namespace:?}")), PASSWORD).await;
        assert_eq!(error.kind(), ErrorKind::Denied);
        assert!(error.to_string().contains(right), "{error}");
    }
}

#[tokio::test]
async fn a_scratch_namespace_lies_unseen_within_the_least_rights_and_is_erased_wholly() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let table = user_with(&scene, Permission::read_write("shop/")).await;
    let scratch =
        Locks::from_config(&config(&table).scratch("default", "id-1", None).unwrap()).await.unwrap();
    let held = scratch.lock("job").await.unwrap();
    let keys = scene.etcd.keys("shop").await.unwrap();
    assert!(keys.len() == 2 && keys.iter().all(|key| key.starts_with("shop/scratch/id-1/")), "{keys:?}");

    let locks = client(&table).await;
    assert!(locks.list("").next_page().await.unwrap().unwrap_or_default().is_empty());
    locks.try_lock("job").await.unwrap().unwrap().release().await.unwrap();
    held.release().await.unwrap();
    scratch.erase_namespace().await.unwrap();
    assert_eq!(scene.etcd.keys("shop").await.unwrap(), ["shop/record"]);
}

#[tokio::test]
async fn a_new_password_on_disk_loses_no_holder_and_no_waiter() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let (link, file, ttl) = (scene.etcd.link().unwrap(), tempfile::NamedTempFile::new().unwrap(), 3 * SHORT);
    std::fs::write(&file, PASSWORD).unwrap();
    let table = without(&link.store_table("shop", ttl), &["password"])
        + &format!("password_file = {:?}\n", file.path());
    let held = client(&table).await.lock("job").await.unwrap();
    let waiter = scene.enqueue(&client(&table).await, "job").await;

    std::fs::write(&file, "rotated").unwrap();
    scene.admin().await.user_change_password(Credentials::CLIENT.username, "rotated").await.unwrap();
    link.disconnect();
    until_renewed(&held, ttl).await;
    held.release().await.unwrap();
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn the_certificate_must_name_the_configured_server_name() {
    let scene = Scene::new(Topology::etcd(1).tls(Tls::Server)).await;
    let named = |name| format!("{}tls.server_name = {name:?}\n", scene.table(LONG));
    client(&named("localhost")).await.lock("job").await.unwrap().release().await.unwrap();
    let error = refusal(&named("elsewhere.invalid"), PASSWORD).await;
    assert_eq!(error.kind(), ErrorKind::Misconfigured, "{error}");
    assert!(error.to_string().contains("server_name"), "{error}");
}

/// Newer servers check the rights of such a user on every key of a lease, at each put on it.
#[tokio::test]
async fn a_user_other_than_root_keeps_few_keys_on_each_lease_also_after_a_new_term() {
    let scene = Scene::new(Topology::etcd(1).auth().durable()).await;
    let ttl = 6 * SHORT;
    let locks = scene.client(ttl).await;
    let guards = try_join_all((0..1_000).map(|number| locks.lock(format!("job{number}")))).await.unwrap();
    let keys_by_lease = async || {
        let keys = scene.admin().await.get("shop/claims/", Some(GetOptions::new().with_prefix())).await?;
        let mut counts = BTreeMap::<i64, usize>::new();
        keys.kvs().iter().for_each(|key| *counts.entry(key.lease()).or_default() += 1);
        assert_eq!(counts.values().sum::<usize>(), guards.len());
        assert!(counts.len() < 20 && counts.values().all(|keys| *keys < 128), "{counts:?}");
        leasehold_testbed::Result::Ok(counts)
    };
    let before = keys_by_lease().await.unwrap();

    scene.etcd.member(0).restart().await.unwrap();
    let moved =
        || async { Ok(keys_by_lease().await?.keys().all(|it| !before.contains_key(it)).then_some(())) };
    eventually("new leases", ttl, moved).await.unwrap();
    until_renewed(&guards[999], ttl).await;
    until("all to be renewed", || guards.iter().all(|guard| guard.valid_for() > ttl * 3 / 4)).await;
}

#[tokio::test]
async fn check_fails_for_a_login_that_may_only_read() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let report = client(&user_with(&scene, Permission::read("shop/")).await).await.check().await;
    assert_eq!(report.stores[0].error.as_ref().map(Error::kind), Some(ErrorKind::Denied), "{report:?}");
}

#[tokio::test]
async fn check_fails_where_no_lock_of_etcds_mutex_can_be_taken_and_says_why() {
    let scene = Scene::new(Topology::etcd(1).auth()).await;
    let table = user_with(&scene, Permission::read_write("shop/")).await;
    for (key, cause) in
        [("shop/locks/{name}", "inside the store's namespace"), ("locks/{name}", r#""locks/""#)]
    {
        let report = crate::mutex::joined_at(&table, key).await.check().await;
        let findings = report.routes.iter().flat_map(|route| &route.findings);
        let faults =
            findings.filter(|finding| finding.severity == Severity::Error).map(|it| it.message.clone());
        let errors = report.stores.iter().flat_map(|store| &store.error).map(Error::to_string);
        assert!(faults.chain(errors).any(|message| message.contains(cause)), "{report:?}");
    }
}
