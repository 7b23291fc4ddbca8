//! A server whose memory is full.

use leasehold::{ErrorKind, Loss, Severity};
use tokio::time::timeout;

use crate::scene::{IMPATIENT, SHORT, Scene, Waiter, assert_fails, client, findings, until_renewed};

#[tokio::test]
async fn a_full_server_is_not_busy_and_still_renews_releases_and_hands_over() {
    let scene = Scene::single().await;
    let locks = client(&(scene.table(SHORT) + IMPATIENT)).await;
    let (alone, awaited) = (locks.lock("alone").await.unwrap(), locks.lock("awaited").await.unwrap());
    let waiter = Waiter::enqueue(&scene.client(SHORT).await, "awaited").await;

    scene.command("CONFIG SET maxmemory 1").await;
    assert_fails(locks.try_lock("new").await, ErrorKind::Unavailable, "out of memory");
    until_renewed(&alone).await;
    until_renewed(&awaited).await;
    awaited.release().await.unwrap();
    until_renewed(&waiter.granted().await).await;

    scene.command("CONFIG SET maxmemory 0").await;
    assert!(locks.try_lock("new").await.unwrap().is_some());
}

#[tokio::test]
async fn an_evicted_claim_is_a_loss_and_check_warns_of_the_policy() {
    let scene = Scene::single().await;
    let locks = scene.client(SHORT).await;
    assert!(!findings(&locks, Severity::Warning).await.contains("noeviction"));
    scene.command("CONFIG SET maxmemory-policy allkeys-lru").await;
    assert!(findings(&locks, Severity::Warning).await.contains("set maxmemory-policy to noeviction"));

    let held = locks.lock("job").await.unwrap();
    scene.command("CONFIG SET maxmemory 1").await;
    assert_eq!(timeout(SHORT, held.lost()).await.unwrap(), Loss::Removed);

    scene.command("CONFIG SET maxmemory 0").await;
    assert!(locks.lock("job").await.unwrap().token() > held.token());
}
