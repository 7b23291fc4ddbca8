//! How many requests a call takes, and which thread sends them.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::Locks;
use tokio::runtime::Builder;

use crate::scene::{LONG, SHORT, Scene, Waiter, until_renewed};

/// Enough cycles for the calling runtime to get a connection of its own.
async fn warm_up(locks: &Locks) {
    for _ in 0..100 {
        locks.lock("warm").await.unwrap().release().await.unwrap();
    }
}

async fn scripts_run(scene: &Scene) -> u64 {
    let stats: String = scene.redis.member(0).redis_command("INFO commandstats").await.unwrap();
    stats.split_once("cmdstat_evalsha:calls=").unwrap().1.split(',').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_cycle_takes_two_requests() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "").await;
    warm_up(&locks).await;
    let before = link.sent().chunks;
    locks.lock("job").await.unwrap().release().await.unwrap();
    assert_eq!(link.sent().chunks - before, 2);
}

#[tokio::test]
async fn concurrent_calls_and_renewals_share_requests() {
    let scene = Scene::single().await;
    let locks = scene.client(SHORT).await;
    warm_up(&locks).await;
    let before = scripts_run(&scene).await;
    let guards = try_join_all((0..1000).map(|index| locks.lock(format!("job/{index}")))).await.unwrap();
    for guard in &guards {
        assert!(guard.is_held());
    }
    until_renewed(&guards[0]).await;
    let requests = scripts_run(&scene).await - before;
    assert!(requests < 200, "{requests} requests");
}

#[tokio::test]
async fn a_waiter_is_granted_without_another_request() {
    let scene = Scene::single().await;
    let (holder, other) = (scene.client(LONG).await, scene.client(LONG).await);
    let mut counts = Vec::new();
    // The first wait opens the subscription, and asks once more when that is ready.
    for _ in 0..3 {
        let held = holder.lock("job").await.unwrap();
        let waiter = Waiter::enqueue(&other, "job").await;
        let before = scripts_run(&scene).await;
        held.release().await.unwrap();
        let next = waiter.granted().await;
        counts.push(scripts_run(&scene).await - before);
        next.release().await.unwrap();
    }
    assert_eq!(counts.last(), Some(&1));
}

#[tokio::test]
async fn a_client_works_on_after_a_runtime_that_used_it_has_ended_or_blocked() {
    let scene = Scene::single().await;
    let locks = scene.client(SHORT).await;
    let on_own_runtime = |locks: Locks| {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(warm_up(&locks));
        let held = runtime.block_on(locks.lock("job")).unwrap();
        // Nothing drives this runtime's connection meanwhile.
        std::thread::sleep(SHORT + Duration::from_millis(500));
        held
    };
    let other = locks.clone();
    let held = tokio::task::spawn_blocking(move || on_own_runtime(other)).await.unwrap();
    assert!(held.is_held() && locks.try_lock("job").await.unwrap().is_none());
    held.release().await.unwrap();
    assert!(locks.try_lock("job").await.unwrap().is_some());
}
