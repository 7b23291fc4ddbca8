//! Version 1 of the layout, which every release must go on reading and writing.

use std::collections::HashMap;

use leasehold::{ErrorKind, Mode};
use leasehold_testbed::Topology;

use crate::scene::{LONG, Scene, Waiter, assert_fails};

/// A key, a field and its value on each line. The claims expire in the year 2200.
const VERSION_1: &str = include_str!("layout-1.txt");

async fn with_fixture(topology: Topology) -> Scene {
    let scene = Scene::new(topology).await;
    for member in scene.redis.members() {
        let mut connection = member.redis().await.unwrap();
        for line in VERSION_1.lines() {
            let words: Vec<_> = line.splitn(3, ' ').collect();
            redis::cmd("HSET").arg(words).exec_async(&mut connection).await.unwrap();
        }
    }
    scene
}

#[tokio::test]
async fn claims_of_version_1_are_listed() {
    let scene = with_fixture(Topology::redis()).await;
    let claims = scene.client(LONG).await.list("").next_page().await.unwrap().unwrap();
    let mut seen: Vec<_> = claims
        .iter()
        .map(|it| (it.token.get(), &*it.name, it.mode, it.granted, &*it.host, it.pid, it.label.as_deref()))
        .collect();
    seen.sort_by_key(|claim| claim.0);
    let expected = [
        (1767225600000001, "coupon/42", Mode::Exclusive, true, "web-1", 41, Some("first in line")),
        (1767225600000002, "coupon/42", Mode::Exclusive, false, "web-2", 42, None),
        (1767225600000003, "café", Mode::Shared, true, "web-1", 41, None),
        (1767225600000004, "pool", Mode::Permits(2), true, "web-1", 41, None),
        (1767225600000005, "job", Mode::Exclusive, true, "web-1", 41, None),
    ];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn claims_of_version_1_exclude_as_their_limits_say() {
    let scene = with_fixture(Topology::redis()).await;
    let locks = scene.client(LONG).await;
    assert!(locks.request("coupon/42").shared().try_acquire().await.unwrap().is_none());
    assert!(locks.try_lock("café").await.unwrap().is_none());
    assert!(locks.request("café").shared().try_acquire().await.unwrap().is_some());
    let _second = locks.request("pool").permits(10).try_acquire().await.unwrap().unwrap();
    assert!(locks.request("pool").permits(10).try_acquire().await.unwrap().is_none());

    let old = locks.inspect("coupon/42").await.unwrap();
    let waiter = Waiter::enqueue(&locks, "coupon/42").await;
    for claim in old {
        assert!(waiter.is_waiting() && locks.evict_now("coupon/42", claim.token).await.unwrap());
    }
    assert!(waiter.granted().await.is_held());
}

#[tokio::test]
async fn a_claim_of_version_1_excludes_on_redlock() {
    let scene = with_fixture(Topology::redlock(3)).await;
    let locks = scene.client(LONG).await;
    assert!(locks.try_lock("job").await.unwrap().is_none());
    assert!(locks.evict_now("job", locks.inspect("job").await.unwrap()[0].token).await.unwrap());
    assert!(locks.try_lock("job").await.unwrap().is_some());
}

#[tokio::test]
async fn a_new_claim_is_written_as_in_version_1() {
    let scene = Scene::single().await;
    let held = scene.client(LONG).await.request("pool").permits(2).acquire().await.unwrap();
    let fields: HashMap<String, String> =
        scene.redis.member(0).redis_command("HGETALL shop:{17}:lock:pool").await.unwrap();
    let words: Vec<_> = fields["state"].splitn(6, ' ').collect();
    let [id, _expiry, sequence, "2", _address, details] = words[..] else { panic!("{fields:?}") };
    assert_eq!((fields.len(), id.len(), sequence), (1, 32, &*held.token().to_string()));
    assert_eq!(serde_json::from_str::<serde_json::Value>(details).unwrap()["pid"], std::process::id());
}

#[tokio::test]
async fn a_foreign_key_is_named_and_spares_the_other_calls_of_its_batch() {
    let scene = Scene::single().await;
    scene.command("SET shop:{26}:lock:job text").await;
    let locks = scene.client(LONG).await;
    let (job, other) = tokio::join!(locks.lock("job"), locks.lock("other"));
    assert_fails(job, ErrorKind::Misconfigured, "something else uses this namespace's keys");
    assert!(other.unwrap().is_held());
}
