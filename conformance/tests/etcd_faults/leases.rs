//! The traps of one lease for all of a client's claims.

use std::time::Duration;

use etcd_client::{GetOptions, KeyValue, PutOptions};
use futures_util::future::try_join_all;
use leasehold::{ErrorKind, Loss};
use leasehold_testbed::{Link, Topology};
use tokio::time::timeout;

use crate::scene::{LONG, SHORT, Scene, until, until_renewed};

/// Gives up on a request long before a renewal would.
const HASTY: &str = "request_timeout = \"700ms\"\n";

#[tokio::test]
async fn deadlines_follow_the_granted_ttl_when_less_was_asked_for() {
    let slow = Topology::etcd(1).args(["--heartbeat-interval=100", "--election-timeout=1000"]);
    let scene = Scene::new(slow).await;
    let locks = scene.client(Duration::from_secs(1)).await;
    let held = locks.lock("job").await.unwrap();
    until_renewed(&held, SHORT).await;
    assert!(held.valid_for() < SHORT);
    assert_eq!(locks.check().await.stores[0].granted_ttl, Some(SHORT));
}

#[tokio::test]
async fn a_revoked_lease_loses_all_of_its_locks_and_is_replaced() {
    let scene = Scene::single().await;
    let locks = scene.unpausing(SHORT).await;
    let (first, second) = (locks.lock("first").await.unwrap(), locks.lock("second").await.unwrap());
    let lease = scene.queue("first").await[0].lease();
    assert_eq!(scene.queue("second").await[0].lease(), lease);

    scene.admin().await.lease_revoke(lease).await.unwrap();
    let again = locks.lock("first").await.unwrap();
    assert_eq!((first.lost().await, second.lost().await), (Loss::Removed, Loss::Removed));
    assert_eq!(first.release().await.unwrap_err().kind(), ErrorKind::Lost);
    until_renewed(&again, SHORT).await;
}

#[tokio::test]
async fn a_deleted_key_is_noticed_although_its_lease_is_renewed() {
    let scene = Scene::single().await;
    let locks = scene.client(SHORT).await;
    let (deleted, kept) = (locks.lock("deleted").await.unwrap(), locks.lock("kept").await.unwrap());

    scene.admin().await.delete(scene.queue("deleted").await[0].key(), None).await.unwrap();
    assert_eq!(timeout(SHORT, deleted.lost()).await.unwrap(), Loss::Removed);
    until_renewed(&kept, SHORT).await;
}

#[tokio::test]
async fn a_lease_that_expired_locally_is_never_used_again() {
    let scene = Scene::single().await;
    let locks = scene.client(LONG).await;
    let lost = locks.lock("lost").await.unwrap();
    let old = scene.queue("lost").await[0].lease();

    locks.runtime().simulate_suspend(2 * LONG);
    assert!(!lost.is_held());
    let _held = locks.lock("held").await.unwrap();
    assert_ne!(scene.queue("held").await[0].lease(), old);
}

/// Leaves the client's next request unanswered, so that it cannot know whether or when that is applied.
fn swallow_next_reply(link: &Link) {
    link.hold_replies();
    link.spare_new_connections();
}

/// Applies a client's put once more, as a member would that had sat on it. Holding the request back in the link
/// does not do: the client's cancellation follows right behind it, and often wins.
async fn land_late(scene: &Scene, put: &KeyValue) {
    let options = PutOptions::new().with_lease(put.lease());
    scene.admin().await.put(put.key(), put.value(), Some(options)).await.unwrap();
}

#[tokio::test]
async fn a_put_that_lands_after_its_clean_up_is_swept_off_the_live_lease() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(4 * SHORT, &format!("{HASTY}retry_attempts = 0\n")).await;
    let anchor = locks.lock("anchor").await.unwrap();
    let at_the_put = GetOptions::new().with_prefix().with_revision(scene.revision().await + 1);

    swallow_next_reply(&link);
    assert_eq!(locks.lock("job").await.unwrap_err().kind(), ErrorKind::Unavailable);
    let held = locks.lock("job").await.unwrap();
    let own = scene.queue("job").await.pop().unwrap();
    let history = scene.admin().await.get("shop/claims/job/", Some(at_the_put)).await.unwrap();
    land_late(&scene, &history.kvs()[0]).await;

    let queue = scene.until_queue_is("job", 1).await;
    assert_eq!((queue[0].create_revision(), queue[0].version()), (own.create_revision(), 1));
    assert!(held.is_held() && anchor.is_held());
}

#[tokio::test]
async fn an_orphan_on_the_lease_of_an_earlier_term_is_swept_before_that_lease_ends() {
    let scene = Scene::new(Topology::etcd(1).durable()).await;
    let (locks, link) = scene.linked(10 * SHORT, &format!("{HASTY}retry_attempts = 0\n")).await;
    let anchor = locks.lock("anchor").await.unwrap();
    let at_the_put = GetOptions::new().with_prefix().with_revision(scene.revision().await + 1);

    swallow_next_reply(&link);
    assert_eq!(locks.lock("job").await.unwrap_err().kind(), ErrorKind::Unavailable);
    scene.until_queue_is("job", 0).await;
    let put =
        scene.admin().await.get("shop/claims/job/", Some(at_the_put)).await.unwrap().take_kvs().remove(0);
    scene.etcd.member(0).restart().await.unwrap();
    land_late(&scene, &put).await;

    scene.until_queue_is("job", 0).await;
    assert!(scene.admin().await.lease_time_to_live(put.lease(), None).await.unwrap().ttl() > 0);
    assert!(anchor.is_held());
}

#[tokio::test]
async fn a_repeated_put_that_lands_late_does_not_revive_an_evicted_claim() {
    let scene = Scene::single().await;
    let ttl = 4 * SHORT;
    let (locks, link) = scene.linked(ttl, HASTY).await;
    let anchor = locks.lock("anchor").await.unwrap();

    swallow_next_reply(&link);
    let evicted = locks.lock("job").await.unwrap();
    let put = scene.queue("job").await.remove(0);
    let other = scene.client(LONG).await;
    assert!(other.evict_now("job", evicted.token()).await.unwrap());
    let _held = other.lock("job").await.unwrap();
    land_late(&scene, &put).await;

    assert_eq!(timeout(ttl, evicted.lost()).await.unwrap(), Loss::Removed);
    assert!(anchor.is_held());
}

#[tokio::test]
async fn a_delete_that_lands_late_spares_the_next_claim_on_the_name() {
    let scene = Scene::single().await;
    let (locks, link) = scene.linked(LONG, HASTY).await;
    let first = locks.lock("job").await.unwrap();
    let old = scene.queue("job").await.remove(0);

    swallow_next_reply(&link);
    assert_eq!(first.release().await.unwrap_err().kind(), ErrorKind::Unavailable, "its outcome is unknown");
    let _second = locks.lock("job").await.unwrap();
    let placed = scene.front("job").await;
    scene.admin().await.delete(old.key(), None).await.unwrap();
    assert_eq!(scene.front("job").await, placed);
}

#[tokio::test]
async fn a_renewal_reads_a_list_of_keys_above_4_megabytes_in_three_requests() {
    let scene = Scene::single().await;
    let ttl = 6 * SHORT;
    let locks = scene.client(ttl).await;
    let names = (0..3_000).map(|number| format!("{number:/>512}"));
    let guards = try_join_all(names.map(|name| locks.lock(name))).await.unwrap();
    let keys = scene.etcd.keys("shop").await.unwrap();
    assert!(keys.iter().map(String::len).sum::<usize>() > 4 << 20);

    let (requests, renewals) = ("grpc_server_msg_received_total", "etcd_debugging_lease_renewed_total");
    let before = (scene.metric(renewals).await, scene.metric(requests).await);
    until_renewed(&guards[0], ttl).await;
    let made = scene.metric(requests).await - before.1;
    // Each round also reads the record, and one more may have been under way at the first count.
    assert!(made <= 4 * (scene.metric(renewals).await - before.0 + 1), "{made} requests");
    until("all to be renewed", || guards.iter().all(|guard| guard.valid_for() > ttl / 2)).await;
}
