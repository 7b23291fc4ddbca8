//! What a long queue and a long listing cost the server.

use std::collections::BTreeSet;
use std::sync::Arc;

use etcd_client::{PutOptions, Txn, TxnOp};
use futures_util::future::try_join_all;
use leasehold::Mode;
use leasehold_testbed::eventually;
use prost::Message;
use prost::bytes::Bytes;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::scene::{LONG, NO_PAUSE, PROMPTLY, SHORT, Scene, until};
use crate::tap::{Rule, Tap};

const VALUE: &str = r#"0123456789abcdef0123456789abcde1 {"host":"web-1","pid":41,"since":1,"generation":0}"#;

/// `RangeResponse`.
#[derive(Message)]
struct Read {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    keys: Vec<Bytes>,
    /// The keys in the range, all of which the server has stepped over.
    #[prost(uint64, tag = "4")]
    count: u64,
}

fn reads(tap: &Tap) -> Vec<Read> {
    tap.replies("Range").into_iter().map(|reply| Read::decode(reply).unwrap()).collect()
}

async fn put_all(scene: &Scene, keys: &[(String, i64)]) {
    let mut admin = scene.admin().await;
    for keys in keys.chunks(100) {
        let puts = keys
            .iter()
            .map(|(key, lease)| TxnOp::put(&**key, VALUE, Some(PutOptions::new().with_lease(*lease))));
        admin.txn(Txn::new().and_then(Vec::from_iter(puts))).await.unwrap();
    }
}

/// Puts 1,000 claims of 100 clients in the queue of `job`, and returns their leases.
async fn crowd(scene: &Scene, limit: u32) -> Vec<i64> {
    let (mut admin, mut leases) = (scene.admin().await, Vec::new());
    for _ in 0..100 {
        leases.push(admin.lease_grant(600, None).await.unwrap().id());
    }
    let claim =
        |(series, lease): (usize, &i64)| (format!("shop/claims/job/{limit:05}-{lease:x}-{series}-0"), *lease);
    put_all(scene, &Vec::from_iter(leases.iter().cycle().take(1_000).enumerate().map(claim))).await;
    leases
}

#[tokio::test]
async fn a_permit_far_back_finds_its_gate_in_the_history_or_else_in_the_queue() {
    for compacted in [false, true] {
        let scene = Scene::single().await;
        let (mut admin, leases) = (scene.admin().await, crowd(&scene, 20).await);
        if compacted {
            let revision = admin.put("other", "", None).await.unwrap().header().unwrap().revision();
            admin.compact(revision, None).await.unwrap();
        }
        let (locks, tap) = scene.tapped(LONG, "").await;
        let waiter = scene.enqueue_as(Mode::Permits(20), &locks, "job").await;
        // Its own key, and the 20 of its gate.
        scene.until_watches_are(21).await;
        assert_eq!(reads(&tap).iter().any(|read| read.keys.len() > 200), compacted);
        for lease in &leases[1..] {
            assert!(waiter.is_waiting());
            admin.lease_revoke(*lease).await.unwrap();
        }
        assert!(waiter.granted().await.is_held());
    }
}

#[tokio::test]
async fn a_waiter_far_back_reads_part_of_the_queue_and_notices_its_eviction_at_once() {
    let scene = Scene::single().await;
    let (mut admin, leases) = (scene.admin().await, crowd(&scene, 1).await);
    let (locks, tap) = scene.tapped(LONG, NO_PAUSE).await;
    tap.set("Range", Rule { keys_without_leases: true, ..Rule::default() });
    let waiter = scene.enqueue(&locks, "job").await;
    eventually("a gate", PROMPTLY, || async { Ok((tap.replies("Watch").len() > 1).then_some(())) })
        .await
        .unwrap();
    let keys_read: usize = reads(&tap).iter().map(|read| read.keys.len()).sum();
    assert!(keys_read < 200, "it read {keys_read} keys");
    until("a look at the gate", || tap.replies("Txn").len() > 1).await;
    // A member answers a transaction without operations by itself, however far it lags.
    assert_eq!(tap.empty_transactions(), 0);

    let evicted = scene.queue("job").await.remove(1_000);
    admin.delete(evicted.key(), None).await.unwrap();
    let is_back = || async { Ok((scene.queue("job").await.len() > 1_000).then_some(())) };
    eventually("its new claim", PROMPTLY, is_back).await.unwrap();

    for lease in leases {
        assert!(waiter.is_waiting());
        admin.lease_revoke(lease).await.unwrap();
    }
    let _held = waiter.granted().await;
    assert!(scene.front("job").await > evicted.create_revision());
}

#[tokio::test]
async fn waiters_on_many_names_have_few_reads_under_way() {
    let scene = Scene::single().await;
    let (names, holder) = (|| (0..500).map(|number| format!("job{number}")), scene.client(LONG).await);
    let held = try_join_all(names().map(|name| holder.lock(name))).await.unwrap();
    let (locks, tap) = scene.tapped(LONG, "request_timeout = '5m'").await;
    locks.lock("first").await.unwrap().release().await.unwrap();

    let (before, answered) = (tap.calls("Range"), Arc::new(SetOnce::new()));
    tap.set("Range", Rule { held_until: Some(answered.clone()), ..Rule::default() });
    let waiters: JoinSet<_> = names().map(|name| locks.request(name).acquire()).collect();
    let all_queue = || async { Ok((scene.etcd.residue("shop").await?.len() == 1000).then_some(())) };
    eventually("every claim", PROMPTLY * 6, all_queue).await.unwrap();
    sleep(SHORT).await;
    let under_way = tap.calls("Range") - before;
    assert!((1..100).contains(&under_way), "{under_way} reads were under way");

    answered.set(()).unwrap();
    drop(held);
    assert!(timeout(PROMPTLY * 6, waiters.join_all()).await.unwrap().iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_listing_shows_each_lock_once_and_steps_over_each_key_a_few_times() {
    let scene = Scene::single().await;
    let shapes = |number: u64| {
        [format!("job{number}"), format!("user-{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15))]
    };
    let names: BTreeSet<_> = (0..10_000).flat_map(shapes).chain(["a".into(), "z".repeat(500)]).collect();
    put_all(&scene, &Vec::from_iter(names.iter().map(|name| (format!("shop/claims/{name}/00001-1-0-0"), 0))))
        .await;

    let (locks, tap) = scene.tapped(LONG, "").await;
    let (mut listing, mut listed) = (locks.list(""), Vec::new());
    while let Some(page) = listing.next_page().await.unwrap() {
        listed.extend(page.into_iter().map(|claim| claim.name.to_string()));
    }
    listed.sort();
    assert!(listed.iter().eq(&names), "{} of {} names", listed.len(), names.len());
    let steps: u64 = reads(&tap).iter().map(|read| read.count).sum();
    assert!(steps < 8 * names.len() as u64, "{steps} steps for {} keys", names.len());
}
