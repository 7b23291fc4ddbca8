//! Grants that pass from one call of a client to the next without the store.

use leasehold::Locks;
use leasehold_testbed::eventually;
use tokio::time::timeout;

use crate::scene::{LONG, PATIENCE, Scene, Waiter};

/// The first wait of a client opens its subscription, without which it hands nothing over by itself.
async fn subscribe(scene: &Scene, locks: &Locks) {
    let held = scene.client(LONG).await.lock("first").await.unwrap();
    let waiter = Waiter::enqueue(locks, "first").await;
    held.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();
}

#[tokio::test]
async fn a_claim_directly_behind_its_clients_own_is_granted_while_the_release_is_on_its_way() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "request_timeout = '5m'").await;
    subscribe(&scene, &locks).await;
    let held = locks.lock("job").await.unwrap();
    let waiters = [Waiter::enqueue(&locks, "job").await, Waiter::enqueue(&locks, "job").await];
    link.hold_requests();
    let mut token = held.token();
    drop(held);
    for waiter in waiters {
        let next = waiter.granted().await.token();
        assert!(next > std::mem::replace(&mut token, next));
    }
}

#[tokio::test]
async fn a_client_that_knows_it_is_cut_off_hands_nothing_over() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "").await;
    subscribe(&scene, &locks).await;
    let held = locks.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&locks, "job").await;
    link.cut();
    let before = link.sent().connections;
    let retried = || async { Ok((link.sent().connections > before + 5).then_some(())) };
    eventually("attempts to reconnect", PATIENCE, retried).await.unwrap();
    drop(held);
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    assert!(waiter.is_waiting());
    link.heal();
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn another_clients_claim_in_between_gets_its_turn() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    subscribe(&scene, &locks).await;
    let held = locks.lock("job").await.unwrap();
    let (between, last) =
        (Waiter::enqueue(&scene.client(LONG).await, "job").await, Waiter::enqueue(&locks, "job").await);
    held.release().await.unwrap();
    let between = between.granted().await;
    assert!(locks.inspect("job").await.unwrap().len() == 2 && last.is_waiting());
    between.release().await.unwrap();
    assert!(last.granted().await.is_held());
}

#[tokio::test]
async fn an_evicted_claim_hears_of_it_long_before_its_renewal() {
    let scene = Scene::single().await;
    let (locks, operator) = (scene.client(LONG).await, scene.client(LONG).await);
    subscribe(&scene, &locks).await;
    let held = locks.lock("job").await.unwrap();
    let waiter = Waiter::enqueue(&locks, "job").await;
    let evicted = operator.inspect("job").await.unwrap()[1].token;
    assert!(operator.evict_now("job", evicted).await.unwrap());
    let lined_up_again = || async { Ok((operator.inspect("job").await?.len() == 2).then_some(())) };
    eventually("a new claim", PATIENCE, lined_up_again).await.unwrap();

    assert!(operator.evict_now("job", held.token()).await.unwrap());
    timeout(PATIENCE, held.lost()).await.unwrap();
    assert!(waiter.granted().await.token() > evicted);
}
