//! `leasehold_assert_held`.

use leasehold::sql::NOT_HELD;
use leasehold::{Guard, Mode};
use tokio::time::sleep;
use tokio_postgres::{Client, Error};

use crate::scene::{LONG, SHORT, Scene, client, sqlstate};

async fn assert_held(client: &Client, name: &str, token: impl Into<i64>) -> Result<u64, Error> {
    client.execute("SELECT leasehold_assert_held($1, $2)", &[&name, &token.into()]).await
}

async fn pin(scene: &Scene, guard: &Guard) -> Client {
    let work = scene.admin().await;
    work.batch_execute("BEGIN").await.unwrap();
    assert_held(&work, guard.name(), guard.token()).await.unwrap();
    work
}

#[tokio::test]
async fn it_accepts_a_holder_in_any_mode_and_nobody_else() {
    let scene = Scene::new().await;
    let (locks, work) = (client(&(scene.table(LONG) + "generation = 3")).await, scene.admin().await);
    for mode in [Mode::Shared, Mode::Permits(2), Mode::Exclusive] {
        let guard = locks.request("优惠券/1").mode(mode).acquire().await.unwrap();
        let token = guard.token();
        assert_held(&work, "优惠券/1", token).await.unwrap();
        assert_eq!(sqlstate(assert_held(&work, "优惠券/2", token).await), NOT_HELD);
        guard.release().await.unwrap();
        assert_eq!(sqlstate(assert_held(&work, "优惠券/1", token).await), NOT_HELD);
    }

    let holder = locks.lock("a").await.unwrap();
    let _waiter = scene.enqueue(&locks, "a").await;
    let waiting = locks.inspect("a").await.unwrap()[1].token;
    assert_eq!(sqlstate(assert_held(&work, "a", waiting).await), NOT_HELD);
    assert_eq!(sqlstate(work.batch_execute("SELECT leasehold_assert_held('a', NULL)").await), NOT_HELD);
    work.batch_execute("BEGIN; UPDATE leasehold_claims SET expires = now()").await.unwrap();
    assert_eq!(sqlstate(assert_held(&work, "a", holder.token()).await), NOT_HELD);
}

#[tokio::test]
async fn a_pin_holds_off_the_next_grant_however_the_claim_ends_and_nothing_else() {
    let scene = Scene::new().await;
    let ((locks, link), rival) = (scene.linked(SHORT, "").await, scene.client(LONG).await);
    let (mut guards, mut pins, mut waiters) = (Vec::new(), Vec::new(), Vec::new());
    for name in ["expired", "evicted", "released"] {
        guards.push(locks.lock(name).await.unwrap());
        pins.push(pin(&scene, guards.last().unwrap()).await);
        waiters.push(scene.enqueue(&rival, name).await);
    }
    sleep(SHORT).await;
    assert!(guards.iter().all(Guard::is_held), "renewals pass a pin");

    guards.pop().unwrap().release().await.unwrap();
    assert!(rival.evict_now("evicted", guards[1].token()).await.unwrap());
    link.cut();
    scene.until("SELECT count(*) = 3 FROM leasehold_claims WHERE expires < now()").await;
    rival.lock("other").await.unwrap().release().await.unwrap();
    waiters[0].keeps_waiting().await;
    assert!(waiters.iter().all(|waiter| !waiter.0.is_finished()));
    for (pin, waiter) in pins.into_iter().zip(waiters) {
        pin.batch_execute("COMMIT").await.unwrap();
        waiter.granted().await.release().await.unwrap();
    }
}

#[tokio::test]
async fn two_transactions_of_one_token_take_turns() {
    let scene = Scene::new().await;
    let guard = scene.client(LONG).await.lock("a").await.unwrap();
    let first = pin(&scene, &guard).await;
    let commit = async {
        scene.until_waiting(1, "Lock").await;
        first.batch_execute("COMMIT").await.unwrap();
    };
    tokio::join!(pin(&scene, &guard), commit);
}

#[tokio::test]
async fn an_old_snapshot_does_not_hide_a_release() {
    let scene = Scene::new().await;
    let (guard, work) = (scene.client(LONG).await.lock("a").await.unwrap(), scene.admin().await);
    let token = guard.token();
    work.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    guard.release().await.unwrap();
    assert_eq!(sqlstate(assert_held(&work, "a", token).await), "40001");
}

#[tokio::test]
async fn an_evicted_claim_that_is_pinned_is_listed_as_what_blocks_and_never_comes_back() {
    let scene = Scene::new().await;
    let (locks, rival) = (scene.client(LONG).await, scene.client(LONG).await);
    let guard = locks.lock("a").await.unwrap();
    let (_pin, _waiter) = (pin(&scene, &guard).await, scene.enqueue(&rival, "a").await);
    assert!(rival.evict_now("a", guard.token()).await.unwrap());
    let listed: Vec<_> = rival.inspect("a").await.unwrap().iter().map(|claim| claim.granted).collect();

    let late_acquire = "DO $$ DECLARE own uuid := (SELECT id FROM leasehold_claims WHERE granted);
        recorded bigint := (SELECT version FROM leasehold_records); s bigint[]; d integer[]; w text[];
        BEGIN CALL leasehold_step(1000, 'shop', '', false, 600000, '{acquire}', '{a}', ARRAY[own], '{1}', '{x}',
                                  ARRAY[recorded], s, d, w); END $$";
    scene.sql(late_acquire).await;
    assert_eq!(sqlstate(assert_held(&scene.admin().await, "a", guard.token()).await), NOT_HELD);
    assert_eq!(listed, [true, false]);
}
