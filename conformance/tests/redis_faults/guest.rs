//! Servers that are shared with an application, are full, or are on their way out of a cluster.

use std::io::{Read, Write};
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{ErrorKind, Severity};
use leasehold_testbed::Topology;
use tokio::time::{sleep, timeout};

use crate::front::Front;
use crate::scene::{
    IMPATIENT, LONG, PATIENCE, SHORT, Scene, Waiter, assert_fails, calls, client, findings, listed, regain,
    until_renewed,
};

/// To the client, this is the same as being out of file descriptors.
#[tokio::test]
async fn a_holder_that_can_open_no_further_connection_renews_and_releases() {
    let trial = async |topology| {
        let scene = Scene::new(topology).await;
        // Renewals are so far apart that each finds its connection idle.
        let held = scene.client(Duration::from_secs(10)).await.lock("job").await.unwrap();
        for member in scene.redis.members() {
            member.redis_command::<()>("CONFIG SET maxclients 1").await.unwrap();
        }
        until_renewed(&held).await;
        held.release().await.unwrap();
    };
    let topologies =
        [Topology::redis(), Topology::redis_replicated(1), Topology::redis_cluster(0), Topology::redlock(3)];
    join_all(topologies.map(trial)).await;
}

#[tokio::test]
async fn a_call_that_is_refused_a_connection_waits_for_one() {
    let trial = async |is_moving| {
        let scene = Scene::single().await;
        let mut application = scene.redis.member(0).redis().await.unwrap();
        redis::cmd("CONFIG").arg(("SET", "maxclients", 1)).exec_async(&mut application).await.unwrap();
        let old = Scene::single().await;
        let mut config = scene.table(LONG) + IMPATIENT;
        if is_moving {
            config += &format!(
                "generation = 1\n[stores.old]\n{}[[routes]]\nprefix = 'job'\nstore = 'default'\nfrom = 'old'\n",
                old.table(LONG)
            );
        }
        let locks = client(&config).await;
        let hasty = locks.request("job").wait(Duration::from_millis(300)).acquire().await;
        assert_eq!(hasty.unwrap_err().kind(), ErrorKind::Unavailable);

        let leave = async {
            // Longer than all retries of a server that is down.
            sleep(Duration::from_secs(2)).await;
            drop(application);
        };
        let (granted, ()) = tokio::join!(timeout(PATIENCE, locks.lock("job")), leave);
        assert!(granted.unwrap().unwrap().is_held());
    };
    join_all([false, true].map(trial)).await;
}

#[tokio::test]
async fn a_tls_alert_of_an_internal_error_is_an_outage_and_no_denial() {
    const INTERNAL_ERROR: [u8; 7] = [21, 3, 3, 0, 2, 2, 80];
    let scene = Scene::new(Topology::redis().tls(leasehold_testbed::Tls::Server)).await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]).and_then(|_| stream.write_all(&INTERNAL_ERROR));
        }
    });
    let table = scene.table(LONG).replace(&scene.redis.member(0).address(), &address) + IMPATIENT;
    assert_fails(client(&table).await.lock("job").await, ErrorKind::Unavailable, "InternalError");
}

#[tokio::test]
async fn a_client_outlives_its_only_endpoint_that_has_left_the_cluster_and_still_answers() {
    let scene = Scene::new(Topology::redis_cluster(1)).await;
    let leaver = scene.redis.member(3);
    let table = format!("backend = 'redis'\nmode = 'cluster'\nendpoints = ['{}']\n", leaver.address());
    let locks = client(&(table + "namespace = 'shop'\nttl = '10m'")).await;
    let held = scene.client(LONG).await.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&locks, "job").await;
    // By then the client is subscribed, and would ask for the slots again.
    sleep(Duration::from_millis(1500)).await;

    let id: String = leaver.redis_command("CLUSTER MYID").await.unwrap();
    let others = || scene.redis.members().iter().filter(|member| member.index() != leaver.index());
    for member in others() {
        member.redis_command::<()>(&format!("CLUSTER FORGET {id}")).await.unwrap();
    }
    leaver.redis_command::<()>("CLUSTER RESET HARD").await.unwrap();
    held.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();

    for member in scene.redis.members() {
        member.redis_command::<()>("CLIENT KILL TYPE normal").await.unwrap();
    }
    assert!(regain(&locks, "other").await.is_held());
}

#[tokio::test]
async fn a_waiter_is_woken_where_a_script_may_not_publish() {
    let scene = Scene::new(Topology::redis().args(["--rename-command", "PUBLISH", "FRONT-PUBLISH"])).await;
    let front = Front::rewriting(scene.redis.member(0).port(), |mut words| {
        if words[0] == "PUBLISH" {
            words[0] = "FRONT-PUBLISH".into();
        }
        words
    });
    let table = front.table() + "ttl = '10m'";
    let (holder, other) = (client(&table).await, client(&table).await);
    // A client's first wait also asks the store, once it has subscribed.
    for _ in 0..3 {
        let held = holder.lock("job").await.unwrap();
        let waiter = Waiter::enqueue(&other, "job").await;
        held.release().await.unwrap();
        waiter.granted().await.release().await.unwrap();
    }
}

#[tokio::test]
async fn check_gives_up_on_a_namespace_that_can_only_be_listed_by_a_long_walk() {
    let scene = Scene::single().await;
    let other = Scene::single().await;
    let routed =
        format!("[stores.other]\n{}[[routes]]\nprefix = 'pay/'\nstore = 'other'\n", other.table(LONG));
    let locks = client(&(scene.table(LONG) + &routed)).await;
    locks.lock("job").await.unwrap().release().await.unwrap();
    // An acquire of a release without the index raises the sequence alone.
    scene.command("HINCRBY shop:{0}:record sequence 1").await;
    let mut application = scene.redis.member(0).redis().await.unwrap();
    let fill = "for number = 1, 500000 do redis.call('SET', 'cache:' .. number, 1) end";
    redis::cmd("EVAL").arg((fill, 0)).exec_async(&mut application).await.unwrap();

    let report = format!("{:?}", locks.check().await);
    let scans = calls(scene.redis.member(0), "scan").await;
    assert!(scans < 200, "{scans} scans");
    assert!(report.contains("has too many other keys"), "{report}");
}

#[tokio::test]
async fn listings_and_check_do_not_walk_the_keys_of_others() {
    let scene = Scene::single().await;
    let mut application = scene.redis.member(0).redis().await.unwrap();
    let fill = "for number = 1, 100000 do redis.call('SET', 'cache:' .. number, 1) end";
    redis::cmd("EVAL").arg((fill, 0)).exec_async(&mut application).await.unwrap();
    let locks = scene.client(LONG).await;
    let _held = locks.lock("job").await.unwrap();
    locks.request("report").once_per(LONG).acquire().await.unwrap().complete().await.unwrap();

    assert_eq!(locks.inspect("job").await.unwrap().len(), 1);
    assert_eq!(calls(scene.redis.member(0), "scan").await, 0);
    assert_eq!(listed(&locks).await, ["job"]);
    assert_eq!(locks.marks("").await.unwrap().len(), 1);
    assert_eq!(findings(&locks, Severity::Error).await, "");
    let scans = calls(scene.redis.member(0), "scan").await;
    assert!(scans < 10, "{scans} scans");

    // What an acquire of a release without the index leaves behind.
    let claim = format!("{} 7258118400000 1 1 nobody {{}}", "a".repeat(32));
    let mut unindexed = redis::pipe();
    unindexed.hset("shop:{17}:lock:pool", "state", claim).hincr("shop:{0}:record", "sequence", 1);
    unindexed.exec_async(&mut application).await.unwrap();
    for _ in 0..2 {
        assert_eq!(listed(&locks).await, ["job", "pool"]);
        locks.lock("other").await.unwrap().release().await.unwrap();
    }
}

#[tokio::test]
async fn a_database_is_left_to_the_cluster_to_grant_or_refuse() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let url = format!("redis://{}/1", scene.redis.member(0).address());
    let locks = client(&format!("backend = 'redis'\nmode = 'cluster'\nendpoints = ['{url}']")).await;
    // Valkey 9 has one database in a cluster too, unless it is given more.
    assert_fails(locks.lock("job").await, ErrorKind::Misconfigured, "check the database");
}

#[tokio::test]
async fn the_password_of_the_sentinels_is_read_again_at_each_login() {
    let scene = Scene::new(Topology::redis_sentinel(1)).await;
    let file = scene.redis.member(0).folder().join("password");
    let set_password = async |password: &str| {
        std::fs::write(&file, password).unwrap();
        for sentinel in &scene.redis.members()[2..] {
            let user = format!("ACL SETUSER watcher reset on >{password} allchannels +@all");
            sentinel.redis_command::<()>(&user).await.unwrap();
            sentinel.redis_command::<()>("CLIENT KILL USER watcher").await.unwrap();
        }
    };
    set_password("first").await;
    let login = format!("sentinel_username = 'watcher'\nsentinel_password_file = {file:?}");
    let held = client(&(scene.table(SHORT) + &login)).await.lock("job").await.unwrap();
    set_password("second").await;
    until_renewed(&held).await;
}
