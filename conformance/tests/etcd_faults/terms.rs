//! A former leader may revoke any lease that it knew, so claims leave their lease when the Raft term changes.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::PutOptions;
use futures_util::future::try_join_all;
use leasehold::Loss;
use leasehold_testbed::{Topology, eventually};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use crate::scene::{LONG, Scene, until, until_renewed};
use crate::tap::{self, Rule};

/// Outlasts an election on a crowded machine.
const TTL: Duration = Duration::from_secs(6);

fn seal_of(lease: i64) -> String {
    format!("shop/sealed/{lease:x}")
}

/// The client learns at its next put that the lease is of no more use, as if the leader had changed.
async fn seal(scene: &Scene, lease: i64) {
    scene.admin().await.put(seal_of(lease), "", Some(PutOptions::new().with_lease(lease))).await.unwrap();
}

async fn until_off_lease(scene: &Scene, name: &str, old: i64) -> i64 {
    let probe = || async { Ok(Some(scene.queue(name).await[0].lease()).filter(|lease| *lease != old)) };
    eventually("a new lease", TTL, probe).await.unwrap()
}

#[tokio::test]
async fn holds_and_waits_outlive_a_revoke_of_the_lease_of_an_earlier_term() {
    let scene = Scene::new(Topology::etcd(3)).await;
    let held = scene.client(TTL).await.lock("job").await.unwrap();
    let waiter = scene.enqueue(&scene.client(TTL).await, "job").await;
    let before = scene.queue("job").await;

    scene.etcd.member(scene.etcd.leader().await.unwrap()).kill();
    // What the former leader does if it wakes once the leases have run out on its clock.
    sleep(TTL).await;
    for key in &before {
        if let Err(error) = scene.admin().await.lease_revoke(key.lease()).await {
            assert!(error.to_string().contains("lease not found"), "{error}");
        }
    }

    let after = scene.queue("job").await;
    assert_eq!(after.len(), 2);
    for (old, new) in before.iter().zip(&after) {
        assert_eq!((old.create_revision(), old.value()), (new.create_revision(), new.value()));
    }
    until_renewed(&held, TTL).await;
    assert!(waiter.is_waiting());
    held.release().await.unwrap();
    let _next = waiter.granted().await;
    assert_eq!(scene.front("job").await, before[1].create_revision());
    assert_eq!(scene.etcd.keys("shop/sealed").await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_hold_outlives_a_leader_that_wakes_after_more_than_a_ttl() {
    let scene = Scene::new(Topology::etcd(3)).await;
    let held = scene.client(TTL).await.lock("job").await.unwrap();
    let lease = scene.queue("job").await[0].lease();

    let leader = scene.etcd.member(scene.etcd.leader().await.unwrap());
    leader.freeze();
    sleep(TTL + TTL / 6).await;
    leader.thaw();
    scene.etcd.wait_ready().await.unwrap();

    until_renewed(&held, TTL).await;
    assert_ne!(scene.queue("job").await[0].lease(), lease);
}

#[tokio::test]
async fn many_claims_change_their_lease_in_small_transactions_and_a_deleted_one_stays_gone() {
    let scene = Scene::new(Topology::etcd(1).durable().args(["--max-txn-ops=10"])).await;
    let ttl = 2 * TTL;
    let locks = scene.client(ttl).await;
    let guards = try_join_all((0..300).map(|number| locks.lock(format!("job{number}")))).await.unwrap();
    let old = scene.queue("job0").await.remove(0);

    // A restart begins a new term.
    scene.etcd.member(0).restart().await.unwrap();
    scene.admin().await.delete(old.key(), None).await.unwrap();
    assert_eq!(timeout(ttl, guards[0].lost()).await.unwrap(), Loss::Removed);
    for guard in &guards[1..] {
        if guard.valid_for() < ttl / 2 || scene.queue(guard.name()).await[0].lease() == old.lease() {
            until_renewed(guard, ttl).await;
        }
    }

    // Only the seal is left on the old lease, unless that has gone already.
    let mut admin = scene.admin().await;
    let options = etcd_client::LeaseTimeToLiveOptions::new().with_keys();
    let left = admin.lease_time_to_live(old.lease(), Some(options)).await.unwrap();
    assert!(left.keys() == [seal_of(old.lease()).into_bytes()] || left.ttl() < 0, "{left:?}");
    assert_eq!(scene.etcd.keys("shop/claims").await.unwrap().len(), guards.len() - 1);
}

#[tokio::test]
async fn no_claim_is_put_on_a_sealed_lease() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    let first = locks.lock("first").await.unwrap();
    let lease = scene.queue("first").await[0].lease();

    seal(&scene, lease).await;
    let sealed_at = scene.revision().await;
    let _second = locks.lock("second").await.unwrap();
    assert_eq!(scene.front("second").await, sealed_at + 1, "the refused put wrote nothing");
    assert_ne!(scene.queue("second").await[0].lease(), lease);
    assert!(first.is_held());
}

#[tokio::test]
async fn a_new_term_is_noticed_although_reads_still_tell_of_the_old_one() {
    let scene = Scene::new(Topology::etcd(1).durable()).await;
    let (locks, tap) = scene.tapped(2 * TTL, "").await;
    let held = locks.lock("job").await.unwrap();
    let lease = scene.queue("job").await[0].lease();

    let old_term = scene.admin().await.status().await.unwrap().raft_term();
    tap.set("Range", Rule { in_reply: tap::term(old_term), ..Rule::default() });
    scene.etcd.member(0).restart().await.unwrap();
    until_off_lease(&scene, "job", lease).await;
    until_renewed(&held, 2 * TTL).await;
}

#[tokio::test]
async fn a_claim_is_not_taken_to_a_lease_whose_slow_grant_ends_before_its_deadline() {
    let scene = Scene::single().await;
    let (locks, tap) = scene.tapped(2 * TTL, "request_timeout = \"10s\"\n").await;
    let held = locks.lock("job").await.unwrap();
    let first = scene.queue("job").await[0].lease();
    let ask_for_a_lease = async |sealed, name: &'static str| {
        let (grants, released, locks) = (tap.calls("LeaseGrant"), Arc::new(SetOnce::new()), locks.clone());
        tap.set("LeaseGrant", Rule { held_until: Some(released.clone()), ..Rule::default() });
        seal(&scene, sealed).await;
        tokio::spawn(async move { locks.lock(name).await });
        until("a grant", || tap.calls("LeaseGrant") > grants).await;
        tap.set("LeaseGrant", Rule::default());
        released
    };

    // While one grant hangs, a renewal takes the claim to a younger lease. That goes out of use too.
    let slow = ask_for_a_lease(first, "second").await;
    let younger = until_off_lease(&scene, "job", first).await;
    let _hanging = ask_for_a_lease(younger, "third").await;

    // The slow lease becomes the current one, and cannot be renewed.
    let keepalives = tap.calls("LeaseKeepAlive");
    tap.set("LeaseKeepAlive", Rule { refused: true, ..Rule::default() });
    slow.set(()).unwrap();
    until("some renewals", || tap.calls("LeaseKeepAlive") > keepalives + 3).await;
    scene.assert_covers(&held).await;

    tap.set("LeaseKeepAlive", Rule::default());
    until_off_lease(&scene, "job", younger).await;
    until_renewed(&held, 2 * TTL).await;
}
