//! Failovers under Sentinel.

use std::time::Duration;

use leasehold::ErrorKind;
use leasehold_testbed::{Deployment, Topology, eventually};
use tokio::time::timeout;

use crate::scene::{IMPATIENT, LONG, PATIENCE, Scene, Waiter, assert_fails, client, regain, until_renewed};

async fn has_key(scene: &Scene, member: usize, pattern: &str) -> bool {
    let keys: Vec<String> =
        scene.redis.member(member).redis_command(&format!("KEYS {pattern}")).await.unwrap();
    !keys.is_empty()
}

#[tokio::test]
async fn a_client_leaves_a_demoted_primary_that_is_still_up() {
    let scene = Scene::new(Topology::redis_sentinel(1)).await;
    let locks = scene.unpausing(LONG).await;
    let held = locks.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&scene.unpausing(LONG).await, "job").await;
    scene.redis.wait_ready().await.unwrap();

    let new = scene.redis.fail_over().await.unwrap();
    let granted_by_the_new_primary = || async {
        let _probe = locks.lock("probe").await?;
        Ok(has_key(&scene, new, "*:probe").await.then_some(()))
    };
    // The old primary takes writes for 10 s more.
    eventually("a grant by the new primary", Duration::from_secs(5), granted_by_the_new_primary)
        .await
        .unwrap();
    assert!(waiter.is_waiting());
    held.release().await.unwrap();
    let _next = waiter.granted().await;
    assert!(has_key(&scene, new, "*:job").await);
}

#[tokio::test]
async fn with_min_replicas_holds_and_waits_survive_the_death_of_the_primary() {
    let scene = Scene::new(Topology::redis_sentinel(2).min_replicas(1)).await;
    let held = scene.unpausing(Duration::from_secs(20)).await.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&scene.unpausing(LONG).await, "job").await;
    scene.redis.wait_ready().await.unwrap();

    scene.redis.member(0).kill();
    until_renewed(&held).await;
    assert!(waiter.is_waiting());
    let token = held.token();
    held.release().await.unwrap();
    assert!(waiter.granted().await.token() > token);
}

#[tokio::test]
async fn a_client_follows_a_failover_away_from_a_frozen_primary() {
    let scene = Scene::new(Topology::redis_sentinel(1)).await;
    let locks = scene.unpausing(LONG).await;
    let before = locks.lock("before").await.unwrap();
    scene.redis.member(0).freeze();
    assert!(regain(&locks, "after").await.token() > before.token());
}

#[tokio::test]
async fn a_grant_takes_a_majority_of_the_sentinels_whether_or_not_they_are_configured() {
    let scene = Scene::new(Topology::redis_sentinel(1)).await;
    let all = scene.table(LONG);
    let only_the_last = all
        .replace(&format!("{:?}", scene.redis.endpoints()), &format!("{:?}", &scene.redis.endpoints()[2..]));
    assert_ne!(all, only_the_last);
    scene.redis.member(2).freeze();
    for table in [&all, &only_the_last] {
        timeout(PATIENCE, client(table).await.lock("job")).await.unwrap().unwrap().release().await.unwrap();
    }
    scene.redis.member(3).kill();
    for table in [all, only_the_last] {
        let refused = client(&(table + IMPATIENT)).await.lock("job").await;
        assert_fails(refused, ErrorKind::Unavailable, "no majority of the 3 sentinels");
    }
    assert!(timeout(PATIENCE, scene.unpausing(LONG).await.lock("other")).await.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn a_wrong_master_name_or_mode_is_misconfigured() {
    let scene = Scene::new(Topology::redis_sentinel(1)).await;
    let misnamed = scene.table(LONG).replace(&format!("{:?}", Deployment::MASTER_NAME), "'other'");
    assert_fails(client(&misnamed).await.lock("job").await, ErrorKind::Misconfigured, "master_name");
    let standalone = format!("backend = 'redis'\nendpoints = ['{}']", scene.redis.endpoints()[0]);
    assert_fails(client(&standalone).await.lock("job").await, ErrorKind::Misconfigured, "check mode");
}
