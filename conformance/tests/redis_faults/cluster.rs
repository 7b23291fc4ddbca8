//! Resharding and failovers on Redis Cluster.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::ErrorKind;
use leasehold_testbed::Topology;

use crate::scene::{
    IMPATIENT, LONG, PATIENCE, SHORT, Scene, Waiter, assert_fails, client, regain, until_renewed,
};

/// The slot of a held lock, and its owner.
async fn place_of(scene: &Scene, name: &str) -> (u16, usize) {
    let slot = scene.redis.slot_of(&scene.key_of(name).await).await.unwrap();
    (slot, scene.redis.owner_of(slot).await.unwrap())
}

#[tokio::test]
async fn a_hold_and_a_wait_survive_each_stage_of_a_slots_move() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let locks = scene.client(SHORT).await;
    let held = locks.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&scene.client(SHORT).await, "job").await;
    let (slot, owner) = place_of(&scene, "job").await;
    let target = (owner + 1) % 3;

    scene.redis.begin_slot_move(slot, target).await.unwrap();
    until_renewed(&held).await;
    scene.redis.migrate_keys(slot, target).await.unwrap();
    until_renewed(&held).await;
    let rival = client(&(scene.table(SHORT) + IMPATIENT)).await;
    assert!(!matches!(rival.try_lock("job").await, Ok(Some(_))));
    scene.redis.finish_slot_move(slot, target).await.unwrap();
    until_renewed(&held).await;

    assert!(waiter.is_waiting());
    let token = held.token();
    held.release().await.unwrap();
    assert!(waiter.granted().await.token() > token);
}

#[tokio::test]
async fn an_acquire_waits_out_the_move_of_its_slot() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let locks = scene.client(LONG).await;
    let earlier = locks.lock("job").await.unwrap();
    let ((slot, owner), token) = (place_of(&scene, "job").await, earlier.token());
    earlier.release().await.unwrap();

    scene.redis.begin_slot_move(slot, (owner + 1) % 3).await.unwrap();
    let finish = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        scene.redis.finish_slot_move(slot, (owner + 1) % 3).await.unwrap();
    };
    let (guard, ()) = tokio::join!(locks.lock("job"), finish);
    assert!(guard.unwrap().token() > token);
}

#[tokio::test]
async fn holds_and_waits_survive_a_planned_failover_and_the_death_of_a_primary() {
    let scene = Scene::new(Topology::redis_cluster(1)).await;
    let locks = scene.unpausing(Duration::from_secs(16)).await;
    let held = locks.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&scene.unpausing(LONG).await, "job").await;

    let new = scene.redis.fail_over_from(place_of(&scene, "job").await.1).await.unwrap();
    until_renewed(&held).await;
    scene.redis.member(new).kill();
    until_renewed(&held).await;

    assert!(waiter.is_waiting());
    held.release().await.unwrap();
    assert!(waiter.granted().await.is_held());
    assert!(regain(&locks, "other").await.is_held());
}

#[tokio::test]
async fn names_spread_over_every_primary_whatever_braces_they_have() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let locks = scene.client(SHORT).await;
    let guards = try_join_all((0..300).map(|index| locks.lock(format!("{{same}}{index}")))).await.unwrap();
    for member in scene.redis.members() {
        let keys: Vec<String> = member.redis_command("KEYS *:lock:*").await.unwrap();
        assert!(keys.len() > 50, "{} locks", keys.len());
    }
    until_renewed(&guards[0]).await;
    assert!(guards.iter().all(|guard| guard.is_held()));
}

#[tokio::test]
async fn a_standalone_client_of_a_cluster_is_told_to_set_the_mode() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    for member in scene.redis.members() {
        let locks = client(&format!("backend = 'redis'\nendpoints = ['{}']", member.address())).await;
        assert_fails(locks.lock("job").await, ErrorKind::Misconfigured, "mode = \"cluster\"");
    }
}

#[tokio::test]
async fn a_holder_outlives_the_only_node_that_its_config_names() {
    let scene = Scene::new(Topology::redis_cluster(1)).await;
    // This node has the record and the name, so no redirection ever names another.
    let record = scene.redis.owner_of(scene.redis.slot_of("shop:{0}:record").await.unwrap()).await.unwrap();
    let name = name_on(&scene, record).await;
    let only = scene.redis.member(record).address();
    let table = format!(
        "backend = 'redis'\nmode = 'cluster'\nnamespace = 'shop'\nttl = '16s'\nendpoints = ['{only}']"
    );
    let held = client(&table).await.lock(&name).await.unwrap();
    scene.redis.wait_ready().await.unwrap();

    scene.redis.member(record).kill();
    until_renewed(&held).await;
    held.release().await.unwrap();
}

/// A free name whose lock a member serves.
async fn name_on(scene: &Scene, member: usize) -> String {
    let locks = scene.client(LONG).await;
    for name in (0..100).map(|index| format!("job-{index}")) {
        let held = locks.lock(&name).await.unwrap();
        let owner = place_of(scene, &name).await.1;
        held.release().await.unwrap();
        if owner == member {
            return name;
        }
    }
    panic!("member {member} serves no name");
}

#[tokio::test]
async fn a_node_that_is_out_of_reach_fails_only_its_own_names() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let (far, near) = (name_on(&scene, 0).await, name_on(&scene, 1).await);
    let (locks, link) = scene.linked(LONG, "retry_attempts = 1\nbreaker_threshold = 2").await;
    locks.lock(&far).await.unwrap().release().await.unwrap();
    link.member(0).cut();
    for _ in 0..3 {
        assert_eq!(locks.try_lock(&far).await.unwrap_err().kind(), ErrorKind::Unavailable);
    }
    assert_fails(locks.try_lock(&far).await, ErrorKind::Unavailable, "breaker");
    assert!(locks.try_lock(&near).await.unwrap().is_some());
}

#[tokio::test]
async fn a_silent_first_endpoint_costs_no_request_timeout() {
    let scene = Scene::new(Topology::redis_cluster(0)).await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let table = scene
        .table(LONG)
        .replace("endpoints = [", &format!("endpoints = ['{}', ", silent.local_addr().unwrap()));
    let locks = client(&(table + "request_timeout = '5m'")).await;
    assert!(tokio::time::timeout(PATIENCE, locks.lock("job")).await.unwrap().unwrap().is_held());
}
