//! What a lock costs the store, alone and in a crowd.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use leasehold::{Guard, Locks};
use leasehold_testbed::Topology;
use tokio::sync::SetOnce;

use crate::scene::{LONG, SHORT, Scene, until};
use crate::tap::Rule;

async fn lock_and_release_many(scene: &Scene, locks: &Locks) {
    let guards = try_join_all((0..500).map(|number| locks.lock(format!("job{number}")))).await.unwrap();
    assert_eq!(scene.etcd.residue("shop").await.unwrap().len(), guards.len());
    try_join_all(guards.into_iter().map(Guard::release)).await.unwrap();
    assert_eq!(scene.etcd.residue("shop").await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_cycle_takes_two_requests_and_uses_its_key_again() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    let first = locks.lock("job").await.unwrap();
    let key = scene.queue("job").await.remove(0);
    first.release().await.unwrap();

    let before = scene.etcd.requests().await.unwrap();
    for _ in 0..10 {
        locks.lock("job").await.unwrap().release().await.unwrap();
    }
    assert_eq!(scene.etcd.requests().await.unwrap() - before, 20);
    let _last = locks.lock("job").await.unwrap();
    assert_eq!(scene.queue("job").await[0].key(), key.key());
}

#[tokio::test]
async fn a_try_that_finds_the_lock_busy_writes_nothing() {
    let scene = Scene::single().await;
    let _held = scene.client(LONG).await.lock("job").await.unwrap();
    let other = scene.client(LONG).await;
    // A client's first call may write the record.
    other.lock("other").await.unwrap().release().await.unwrap();
    let before = scene.revision().await;
    assert!(other.try_lock("job").await.unwrap().is_none());
    assert_eq!(scene.revision().await, before);
}

#[tokio::test]
async fn a_claim_enters_no_queue_under_a_record_that_has_changed() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    locks.lock("other").await.unwrap().release().await.unwrap();
    let mut admin = scene.admin().await;
    let record = admin.get("shop/record", None).await.unwrap().take_kvs().remove(0);
    admin.put(record.key(), record.value(), None).await.unwrap();

    let before = scene.revision().await;
    let _held = locks.lock("job").await.unwrap();
    assert_eq!(scene.revision().await, before + 1);
}

#[tokio::test]
async fn a_race_of_tries_has_one_winner_and_takes_few_requests() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "").await;
    link.delay(std::time::Duration::from_millis(10));
    let before = scene.etcd.requests().await.unwrap();
    let tries = try_join_all((0..300).map(|_| locks.try_lock("coupon"))).await.unwrap();
    assert_eq!(tries.iter().flatten().count(), 1);
    let requests = scene.etcd.requests().await.unwrap() - before;
    assert!(requests < 30, "300 tries took {requests} requests");
}

#[tokio::test]
async fn claims_that_were_never_sent_cost_no_transaction() {
    let scene = Scene::single().await;
    let (locks, tap) = scene.tapped(LONG, "request_timeout = '5m'").await;
    locks.lock("first").await.unwrap().release().await.unwrap();
    let (answered, mut under_way) = (Arc::new(SetOnce::new()), Vec::new());
    tap.set("Txn", Rule { held_until: Some(answered.clone()), ..Rule::default() });
    for name in ["a", "b", "c", "d"] {
        let before = tap.calls("Txn");
        under_way.push(tokio::spawn(locks.request(name).acquire()));
        until("a transaction", || tap.calls("Txn") > before).await;
    }
    let calls = (0..20).map(|number| locks.request(format!("job{number}")).wait(SHORT / 10).acquire());
    assert!(join_all(calls).await.iter().all(Result::is_err));
    answered.set(()).unwrap();
    let _held = join_all(under_way).await;
    // Each of these names is free for its next call only once its release has ended.
    for number in 0..20 {
        drop(locks.lock(format!("job{number}")).await.unwrap());
    }
    assert_eq!(tap.empty_transactions(), 0);
}

#[tokio::test]
async fn concurrent_calls_share_transactions() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, "").await;
    link.delay(std::time::Duration::from_millis(10));
    lock_and_release_many(&scene, &locks).await;
    let revisions = scene.revision().await;
    assert!(revisions < 100, "1,000 writes took {revisions} revisions");
}

#[tokio::test]
async fn transactions_shrink_to_what_the_server_allows() {
    let scene = Scene::new(Topology::etcd(1).args(["--max-txn-ops=10"])).await;
    lock_and_release_many(&scene, &scene.client(LONG).await).await;
}

#[tokio::test]
async fn permits_of_one_name_never_share_a_revision() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    let tries = try_join_all((0..40).map(|_| locks.request("job").permits(40).try_acquire())).await.unwrap();
    let tokens: BTreeSet<_> = tries.iter().flatten().map(Guard::token).collect();
    assert_eq!(tokens.len(), 40);
    assert!(locks.request("job").shared().try_acquire().await.unwrap().is_none());
}

#[tokio::test]
async fn readers_of_one_name_share_transactions_and_exclude_a_writer() {
    let scene = Scene::single().await;
    let (locks, tap) = scene.tapped(LONG, "").await;
    let readers = try_join_all((0..500).map(|_| locks.request("job").shared().acquire())).await.unwrap();
    assert!(tap.calls("Txn") < 100, "500 readers took {} transactions", tap.calls("Txn"));
    let writer = scene.enqueue(&scene.client(LONG).await, "job").await;
    assert!(writer.is_waiting());
    try_join_all(readers.into_iter().map(Guard::release)).await.unwrap();
    assert!(writer.granted().await.is_held());
}
