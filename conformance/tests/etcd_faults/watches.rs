//! How waiters are woken.

use etcd_client::CompactionOptions;
use futures_util::future::join_all;
use leasehold::Mode;
use tokio::time::timeout;

use crate::scene::{LONG, NO_PAUSE, PROMPTLY, Scene};

#[tokio::test]
async fn a_waiter_is_woken_although_the_release_that_it_missed_was_compacted() {
    let scene = Scene::single().await;
    let held = scene.client(LONG).await.lock("job").await.unwrap();
    let (locks, link) = scene.linked(LONG, "").await;
    let waiter = scene.enqueue(&locks, "job").await;
    scene.until_watches_are(1).await;

    link.cut();
    held.release().await.unwrap();
    let mut admin = scene.admin().await;
    admin.put("later", "", None).await.unwrap();
    admin.compact(scene.revision().await, Some(CompactionOptions::new().with_physical())).await.unwrap();
    link.heal();
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn a_waiter_whose_key_was_deleted_is_not_granted_beside_the_next_one() {
    let scene = Scene::single().await;
    let held = scene.client(LONG).await.lock("job").await.unwrap();
    let (locks, link) = scene.linked(LONG, NO_PAUSE).await;
    let deleted = scene.enqueue(&locks, "job").await;
    let next = scene.enqueue(&scene.unpausing(LONG).await, "job").await;
    scene.until_watches_are(2).await;

    // It learns of both deletes at once.
    link.hold_replies();
    scene.admin().await.delete(scene.queue("job").await[1].key(), None).await.unwrap();
    held.release().await.unwrap();
    let next = next.granted().await;
    link.heal();

    scene.until_queue_is("job", 2).await;
    assert!(deleted.is_waiting());
    let token = next.token();
    next.release().await.unwrap();
    assert!(deleted.granted().await.token() > token);
}

#[tokio::test]
async fn a_hand_over_takes_no_request_of_the_waiter_and_the_watch_ends_afterwards() {
    let scene = Scene::single().await;
    let holder = scene.client(LONG).await;
    let (locks, link) = scene.linked(LONG, "").await;
    let held = holder.lock("job").await.unwrap();
    let (first, second) = (scene.enqueue(&locks, "job").await, scene.enqueue(&locks, "job").await);
    held.release().await.unwrap();
    let first = first.granted().await;

    link.hold_requests();
    assert!(holder.evict_now("job", first.token()).await.unwrap());
    assert!(second.granted().await.is_held());
    link.heal();
    scene.until_watches_are(0).await;
}

#[tokio::test]
async fn a_change_of_a_long_queue_reaches_a_bounded_number_of_clients() {
    const CLIENTS: usize = 70;
    let scene = Scene::single().await;
    let first = scene.client(LONG).await;
    let held = first.lock("job").await.unwrap();
    let modes = [Mode::Exclusive, Mode::Shared, Mode::Permits(3)].into_iter().cycle();
    let mut calls = Vec::new();
    for (ahead, mode) in modes.take(CLIENTS).enumerate() {
        let locks = scene.client(LONG).await;
        calls.push(tokio::spawn(async move {
            locks.request("job").mode(mode).acquire().await?.release().await?;
            Ok::<_, leasehold::Error>(locks)
        }));
        while scene.queue("job").await.len() < ahead + 2 {}
    }

    // The last to join may still be reading the queue.
    let events = "etcd_debugging_mvcc_events_total";
    let before = scene.metric(events).await;
    let extra = scene.enqueue(&first, "job").await;
    let reached = scene.metric(events).await - before;
    assert!(reached <= 40, "a new claim woke {reached} of {CLIENTS} clients");

    held.release().await.unwrap();
    for call in timeout(PROMPTLY, join_all(calls)).await.expect("each is woken by a watch") {
        call.unwrap().unwrap();
    }
    assert!(extra.granted().await.is_held());
}

#[tokio::test]
async fn a_claim_directly_behind_its_clients_own_is_granted_before_the_release_arrives() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "").await;
    let held = locks.lock("job").await.unwrap();
    let _elsewhere = scene.client(LONG).await.lock("other").await.unwrap();
    let next = scene.enqueue(&locks, "job").await;
    let between = scene.enqueue(&scene.client(LONG).await, "job").await;
    let last = scene.enqueue(&locks, "job").await;
    scene.until_watches_are(2).await;

    link.hold_requests();
    drop(held);
    drop(next.granted().await);
    link.heal();
    let between = between.granted().await;
    assert!(last.is_waiting());
    between.release().await.unwrap();
    assert!(last.granted().await.is_held());
}
