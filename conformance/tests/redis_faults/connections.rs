//! Connections that end, are forgotten, or need a new login.

use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::ErrorKind;
use leasehold_testbed::{Tls, Topology, eventually};
use tokio::time::{sleep, timeout};

use crate::scene::{IMPATIENT, LONG, PATIENCE, SHORT, Scene, Waiter, assert_fails, client, until_renewed};

async fn on_every_server(scene: &Scene, words: &str) {
    for member in scene.redis.members() {
        member.redis_command::<()>(words).await.unwrap();
    }
}

#[tokio::test]
async fn a_release_after_the_server_hung_up_still_tells_of_a_loss() {
    for topology in [Topology::redis(), Topology::redlock(3)] {
        let scene = Scene::new(topology).await;
        let held = scene.client(LONG).await.lock("job").await.unwrap();
        let key = scene.key_of("job").await;
        sleep(Duration::from_millis(300)).await;
        on_every_server(&scene, "CLIENT KILL TYPE normal").await;
        on_every_server(&scene, &format!("DEL {key}")).await;
        sleep(Duration::from_millis(300)).await;
        assert_fails(held.release().await, ErrorKind::Lost, "removed");
    }
}

#[tokio::test]
async fn a_release_whose_reply_is_lost_with_its_connection_does_not_vouch_for_the_hold() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "").await;
    let held = locks.lock("job").await.unwrap();
    link.drop_replies();
    let hang_up = async {
        let freed = || async { Ok(scene.redis.residue("shop").await?.is_empty().then_some(())) };
        eventually("the release", PATIENCE, freed).await.unwrap();
        link.heal();
    };
    assert_fails(tokio::join!(held.release(), hang_up).0, ErrorKind::Unavailable, "unknown");
}

#[tokio::test]
async fn a_proxy_that_forgets_idle_connections_delays_no_release_and_no_hand_over() {
    let topologies =
        [Topology::redis(), Topology::redis_sentinel(1), Topology::redis_cluster(0), Topology::redlock(3)];
    let trial = async |topology| {
        let scene = Scene::new(topology).await;
        // A request on a forgotten connection would outlast the test's patience.
        let (locks, link) = scene.linked(LONG, "request_timeout = '5m'").await;
        link.forget_idle(Duration::from_secs(3));
        let (own, other) = (locks.lock("own").await.unwrap(), scene.client(LONG).await);
        for idle in [Duration::ZERO, Duration::from_secs(6)] {
            sleep(idle).await;
            let held = other.lock("job").await.unwrap();
            let release = async {
                sleep(Duration::from_millis(300)).await;
                held.release().await.unwrap();
            };
            let (granted, ()) = tokio::join!(timeout(PATIENCE, locks.lock("job")), release);
            granted.unwrap().unwrap().release().await.unwrap();
        }
        timeout(PATIENCE, own.release()).await.unwrap().unwrap();
    };
    join_all(topologies.map(trial)).await;
}

#[tokio::test]
async fn a_holder_and_a_waiter_outlast_a_change_of_password() {
    let scene = Scene::single().await;
    let file = scene.redis.member(0).folder().join("password");
    let set_password = async |password: &str| {
        std::fs::write(&file, password).unwrap();
        scene.command(&format!("ACL SETUSER app reset on >{password} allkeys allchannels +@all")).await;
        scene.command("CLIENT KILL USER app").await;
    };
    set_password("first").await;
    let login = format!("username = 'app'\npassword_file = {file:?}");
    let held = client(&(scene.table(SHORT) + &login)).await.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&client(&(scene.table(LONG) + &login)).await, "job").await;
    // A login that falls between the change of the file and that of the server is rightly refused.
    let subscribed = || async {
        let channels: Vec<String> = scene.redis.member(0).redis_command("PUBSUB CHANNELS").await?;
        Ok((!channels.is_empty()).then_some(()))
    };
    eventually("the waiter's subscription", PATIENCE, subscribed).await.unwrap();

    set_password("second").await;
    until_renewed(&held).await;
    assert!(waiter.is_waiting());
    held.release().await.unwrap();
    assert!(waiter.granted().await.is_held());
}

/// Gives every server a certificate for that name alone.
async fn certify(scene: &Scene, name: &str) {
    let folder = scene.redis.certificates().unwrap().ca_file.parent().unwrap();
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=server -keyout server.key \
         -out server.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE \
         -addext subjectAltName=DNS:{name}"
    );
    assert!(
        Command::new("openssl")
            .args(arguments.split(' '))
            .current_dir(folder)
            .output()
            .unwrap()
            .status
            .success()
    );
    for member in scene.redis.members() {
        member.restart().await.unwrap();
    }
    scene.redis.wait_ready().await.unwrap();
}

#[tokio::test]
async fn a_cluster_that_redirects_by_address_is_verified_by_the_configured_name() {
    let scene = Scene::new(Topology::redis_cluster(0).tls(Tls::Server)).await;
    certify(&scene, "localhost").await;
    let by_address = scene.table(LONG) + IMPATIENT;
    for table in
        [by_address.replace("127.0.0.1", "localhost"), by_address.clone() + "tls.server_name = 'localhost'"]
    {
        let locks = client(&table.replace(IMPATIENT, "")).await;
        for index in 0..20 {
            locks.lock(format!("job/{index}")).await.unwrap().release().await.unwrap();
        }
    }
    for table in
        [by_address.clone(), by_address.replace("127.0.0.1", "localhost") + "tls.server_name = 'other'"]
    {
        assert_fails(client(&table).await.lock("job").await, ErrorKind::Misconfigured, "tls.server_name");
    }
}
