//! A cluster that is restored from a snapshot, or made anew, under running clients.

use std::time::Duration;

use leasehold::{ErrorKind, Guard, Locks, Loss};
use leasehold_testbed::Topology;
use tokio::time::timeout;

use crate::scene::{LONG, PROMPTLY, Scene, until_renewed};

/// Outlasts a restore on a crowded machine.
const TTL: Duration = Duration::from_secs(8);

async fn durable() -> Scene {
    Scene::new(Topology::etcd(1).durable()).await
}

async fn use_once(locks: &Locks) {
    locks.lock("other").await.unwrap().release().await.unwrap();
}

/// The store forgets a holder, which is cut off and so cannot find out. A client that was running takes the lock.
async fn the_next_holder_waits_and_has_a_higher_token(scene: &Scene, lose_data: impl AsyncFnOnce()) {
    let rival = scene.client(TTL).await;
    let (holder, link) = scene.linked(TTL, "").await;
    use_once(&rival).await;
    scene.etcd.member(0).etcd_snapshot().unwrap();
    for _ in 0..20 {
        use_once(&rival).await;
    }
    let held = holder.lock("job").await.unwrap();
    link.silence();

    lose_data().await;
    assert!(held.is_held(), "the loss took too long to stage");
    let next = timeout(3 * TTL, rival.lock("job")).await.unwrap().unwrap();
    assert!(!held.is_held(), "the lock has two holders");
    assert!(next.token() > held.token());
}

#[tokio::test]
async fn a_restore_makes_no_second_holder() {
    let scene = durable().await;
    let restore = async || scene.etcd.member(0).etcd_restore(None).await.unwrap();
    the_next_holder_waits_and_has_a_higher_token(&scene, restore).await;
}

#[tokio::test]
async fn a_cluster_that_is_made_anew_makes_no_second_holder() {
    let scene = durable().await;
    let empty = async || scene.etcd.member(0).restart_empty().await.unwrap();
    the_next_holder_waits_and_has_a_higher_token(&scene, empty).await;
}

/// Restores the store with no client running, and has a new one try a lock.
async fn try_after_restore(scene: &Scene, token: Option<&str>) -> leasehold::Result<Option<Guard>> {
    let earlier = scene.client(LONG).await;
    use_once(&earlier).await;
    scene.etcd.member(0).etcd_snapshot().unwrap();
    earlier.close().await.unwrap();
    scene.etcd.member(0).etcd_restore(token).await.unwrap();
    scene.client(LONG).await.try_lock("job").await
}

#[tokio::test]
async fn a_new_client_sees_a_restore_by_its_cluster_id() {
    let error = try_after_restore(&durable().await, Some("restored")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("cluster id"), "{error}");
}

#[tokio::test]
async fn a_new_client_sees_a_restore_by_its_term() {
    let scene = durable().await;
    scene.etcd.member(0).restart().await.unwrap();
    let error = try_after_restore(&scene, None).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("term"), "{error}");
}

#[tokio::test]
async fn a_restart_with_its_data_starts_no_pause() {
    let scene = durable().await;
    let running = scene.client(LONG).await;
    use_once(&running).await;
    scene.etcd.member(0).restart().await.unwrap();
    for locks in [running, scene.client(LONG).await] {
        timeout(PROMPTLY, use_once(&locks)).await.unwrap();
    }
}

#[tokio::test]
async fn a_restore_keeps_the_claims_that_it_has_and_revives_none() {
    let scene = durable().await;
    let locks = scene.client(TTL).await;
    let kept = locks.lock("kept").await.unwrap();
    let released = locks.lock("released").await.unwrap();
    let earlier = locks.lock("taken-again").await.unwrap();
    scene.etcd.member(0).etcd_snapshot().unwrap();
    released.release().await.unwrap();
    earlier.release().await.unwrap();
    // It has the very key that the snapshot has for the earlier claim.
    let later = locks.lock("taken-again").await.unwrap();

    scene.etcd.member(0).etcd_restore(None).await.unwrap();
    assert_eq!(timeout(TTL, later.lost()).await.unwrap(), Loss::Removed);
    drop(later);
    scene.until_queue_is("released", 0).await;
    scene.until_queue_is("taken-again", 0).await;
    until_renewed(&kept, TTL).await;
}

#[tokio::test]
async fn a_holder_learns_of_a_loss_when_its_connection_breaks() {
    let scene = Scene::single().await;
    let held = scene.client(Duration::from_secs(60)).await.lock("job").await.unwrap();
    scene.etcd.member(0).restart_empty().await.unwrap();
    assert_eq!(timeout(PROMPTLY, held.lost()).await.expect("before its next renewal is due"), Loss::Removed);
}
