//! Logins, ACLs, databases and TLS.

use leasehold::{Config, ErrorKind, Locks, Severity};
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
    assert!(locks.evict_now("job", waiter.granted().await.token()).await.unwrap());
    locks.request("job").once_per(LONG).acquire().await.unwrap().complete().await.unwrap();
    assert_eq!(locks.marks("").await.unwrap().len(), 1);
    locks.erase_namespace().await.unwrap();

    let refusals: Vec<redis::Value> = scene.redis.member(0).redis_command("ACL LOG").await.unwrap();
    assert_eq!(refusals, []);
}

#[tokio::test]
async fn the_acl_of_an_earlier_release_still_locks_and_check_says_what_it_lacks() {
    let scene = Scene::single().await;
    let locks = least_privileged(&scene, "-info -persist -hscan").await;
    let held = locks.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&locks, "job").await;
    // What a client of that release does to a queue that it joins.
    scene.command(&format!("PEXPIRE {} {}", scene.key_of("job").await, SHORT.as_millis())).await;
    for _ in 0..6 {
        until_renewed(&held).await;
    }
    held.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();
    assert!(findings(&locks, Severity::Unknown).await.contains("can go unnoticed"));
    assert_eq!(findings(&locks, Severity::Error).await, "");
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

#[tokio::test]
async fn check_names_each_right_of_the_manual_that_a_user_lacks() {
    let scene = Scene::single().await;
    let command = MANUAL.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    // A ping shows that a connection is alive even if it is refused.
    for right in command.split(' ').filter(|word| word.starts_with('+') && *word != "+ping") {
        let report = least_privileged(&scene, &right.replace('+', "-")).await.check().await;
        let store = &report.stores[0];
        let least = match right {
            "+info" => Severity::Unknown,
            "+scan" | "+hscan" | "+persist" => Severity::Warning,
            _ => Severity::Error,
        };
        let mut problems: Vec<_> =
            store.findings.iter().filter(|it| it.severity >= least).map(|it| it.message.clone()).collect();
        problems.extend(store.error.as_ref().map(ToString::to_string));
        assert!(
            problems.iter().any(|problem| problem.split([' ', ';']).any(|word| word == right)),
            "{right}: {problems:?}"
        );
    }
}

#[tokio::test]
async fn a_denial_names_the_command_or_the_prefix_that_is_missing() {
    let scene = Scene::single().await;
    for (rules, cure) in
        [("-hsetnx", "+hsetnx"), ("-time", "+time"), ("-hmget", "+hmget"), ("resetkeys", "~shop:*")]
    {
        assert_fails(least_privileged(&scene, rules).await.lock("job").await, ErrorKind::Denied, cure);
    }
}

#[tokio::test]
async fn a_scratch_namespace_needs_no_further_right_is_unseen_and_is_erased() {
    let scene = Scene::single().await;
    let locks = least_privileged(&scene, "").await;
    let _held = locks.lock("job").await.unwrap();
    let before = scene.redis.keys("shop").await.unwrap();
    let table = format!("[stores.default]\n{}username = 'app'\npassword = 'PASSWORD'", scene.table(LONG));
    let config = Config::from_toml(&table).unwrap().scratch("default", "id-1", None).unwrap();
    let (scratch, other) =
        (Locks::from_config(&config).await.unwrap(), Locks::from_config(&config).await.unwrap());

    let held = scratch.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&other, "job").await;
    assert_eq!(locks.list("").next_page().await.unwrap().unwrap().len(), 1);
    held.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();
    scratch.erase_namespace().await.unwrap();
    assert_eq!(scene.redis.keys("shop").await.unwrap(), before);
}

#[tokio::test]
async fn the_rights_in_the_manual_pass_check_on_sentinel_cluster_and_redlock() {
    let command = MANUAL.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    let trial = async |topology: Topology, more: &str| {
        assert!(more.split(' ').all(|right| MANUAL.contains(right)));
        let scene = Scene::new(topology.durable()).await;
        for member in &scene.redis.members()[..scene.redis.topology().data_members()] {
            member.redis_command::<()>(format!("{command} {more}").trim_end()).await.unwrap();
        }
        let locks = client(&(scene.table(LONG) + "username = 'app'\npassword = 'PASSWORD'")).await;
        locks.lock("job").await.unwrap().release().await.unwrap();
        assert_eq!(findings(&locks, Severity::Error).await + &findings(&locks, Severity::Warning).await, "");
    };
    tokio::join!(
        trial(Topology::redis_sentinel(1).min_replicas(1), "+role +wait"),
        trial(Topology::redis_cluster(0), "+asking +cluster|slots"),
        trial(Topology::redlock(3), ""),
    );
}
