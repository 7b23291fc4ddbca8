//! Members that die, fall silent or lose their quorum.

use std::time::{Duration, Instant};

use leasehold::Loss;
use leasehold_testbed::{Tls, Topology};
use tokio::time::timeout;

use crate::scene::{SHORT, Scene, until, until_renewed};

/// Outlasts an election on a crowded machine.
const TTL: Duration = Duration::from_secs(6);

const DEFAULT_TTL: Duration = Duration::from_secs(30);

#[tokio::test]
async fn holds_and_waits_survive_a_restart_of_their_member_and_the_death_of_the_leader() {
    let scene = Scene::new(Topology::etcd(3)).await;
    let held = scene.client(TTL).await.lock("job").await.unwrap();
    let waiter = scene.enqueue(&scene.client(TTL).await, "job").await;
    let queue = scene.queue("job").await;

    scene.etcd.member(0).restart().await.unwrap();
    until_renewed(&held, TTL).await;
    scene.etcd.member(scene.etcd.leader().await.unwrap()).kill();
    until_renewed(&held, TTL).await;

    assert!(waiter.is_waiting());
    held.release().await.unwrap();
    let next = waiter.granted().await;
    assert!(next.is_held());
    assert_eq!(scene.front("job").await, queue[1].create_revision(), "it kept its claim");
}

#[tokio::test]
async fn a_member_that_is_dead_or_silent_from_the_start_costs_under_8_seconds() {
    let scene = Scene::new(Topology::etcd(3)).await;
    let (behind_silent, silent) = scene.linked(DEFAULT_TTL, "").await;
    let (behind_dead, dead) = scene.linked(DEFAULT_TTL, "").await;
    silent.member(0).silence();
    dead.member(0).cut();

    for locks in [behind_silent, behind_dead] {
        let began = Instant::now();
        for _ in 0..10 {
            locks.lock("job").await.unwrap().release().await.unwrap();
        }
        assert!(began.elapsed() < Duration::from_secs(8), "it took {:?}", began.elapsed());
    }
    assert!(silent.member(0).sent().connections > 0 && dead.member(0).sent().connections > 0);
}

#[tokio::test]
async fn holder_and_waiter_leave_a_member_that_falls_silent() {
    let scene = Scene::new(Topology::etcd(3)).await;
    let ((holder, holders_link), (other, others_link)) =
        (scene.linked(TTL, "").await, scene.linked(TTL, "").await);
    let held = holder.lock("job").await.unwrap();
    let waiter = scene.enqueue(&other, "job").await;
    scene.until_watches_are(1).await;
    let queue = scene.queue("job").await;

    holders_link.member(0).silence();
    others_link.member(0).silence();
    until_renewed(&held, TTL).await;
    held.release().await.unwrap();
    let _next = waiter.granted().await;
    assert_eq!(scene.front("job").await, queue[1].create_revision());
}

#[tokio::test]
async fn a_holder_reconnects_although_that_takes_longer_than_one_renewal_may() {
    let scene = Scene::new(Topology::etcd(1).auth().tls(Tls::Server)).await;
    let ttl = Duration::from_secs(9);
    let (locks, link) = scene.linked(ttl, "").await;
    let held = locks.lock("job").await.unwrap();

    // A renewal has a sixth of the TTL: enough for one round trip, and too little for a handshake and a login.
    link.delay(ttl / 20);
    link.disconnect();
    until_renewed(&held, ttl).await;
}

#[tokio::test]
async fn a_leader_without_a_quorum_extends_nothing_and_the_loss_is_reported() {
    let scene = Scene::new(Topology::etcd(3)).await;
    let leader = scene.etcd.leader().await.unwrap();
    let (locks, link) = scene.linked(SHORT, "").await;
    let followers: Vec<_> = scene.etcd.members().iter().filter(|member| member.index() != leader).collect();
    followers.iter().for_each(|follower| link.member(follower.index()).cut());
    let held = locks.lock("job").await.unwrap();

    // The leader goes on acknowledging keepalives until it steps down.
    followers.iter().for_each(|follower| follower.freeze());
    let frozen = Instant::now();
    until("the loss", || {
        let (passed, left) = (frozen.elapsed(), held.valid_for());
        assert!(left.is_zero() || passed + left < SHORT, "a renewal without a quorum counted");
        left.is_zero()
    })
    .await;
    assert_eq!(held.loss(), Some(Loss::Expired));

    followers.iter().for_each(|follower| follower.thaw());
    link.heal();
    scene.etcd.wait_ready().await.unwrap();
    let again = timeout(5 * SHORT, locks.lock("job")).await.unwrap().unwrap();
    assert!(again.token() > held.token() && !held.is_held());
}

#[tokio::test]
async fn a_restart_with_data_keeps_holds_and_rising_tokens() {
    let scene = Scene::new(Topology::etcd(1).durable()).await;
    let locks = scene.client(TTL).await;
    let (held, idle) = (locks.lock("held").await.unwrap(), locks.lock("idle").await.unwrap());
    let before = idle.token();
    idle.release().await.unwrap();
    scene.admin().await.compact(scene.revision().await, None).await.unwrap();

    scene.etcd.member(0).restart().await.unwrap();
    let other = scene.client(TTL).await;
    assert!(other.lock("idle").await.unwrap().token() > before);
    assert!(other.try_lock("held").await.unwrap().is_none());
    until_renewed(&held, TTL).await;
}
