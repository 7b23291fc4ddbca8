//! Sharing locks with etcd's own mutex, which its Lock service runs inside the server.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use etcd_client::{GetOptions, LockOptions};
use futures_util::future::{join, join_all};
use leasehold::{ErrorKind, Locks, Loss};
use leasehold_testbed::eventually;
use tokio::time::timeout;

use crate::scene::{LONG, PROMPTLY, SHORT, Scene, client, until_renewed};
use crate::tap::{Rule, Tap};

async fn joined(scene: &Scene, ttl: Duration) -> Locks {
    joined_at(&scene.table(ttl), "locks/{name}").await
}

pub async fn joined_at(table: &str, key: &str) -> Locks {
    let legacy = format!("[stores.legacy]\n{table}protocol = \"etcd-mutex\"\nkey = {key:?}\n");
    client(&format!("{table}{legacy}[[routes]]\nprefix = \"job\"\nstore = \"default\"\nalso = \"legacy\"\n"))
        .await
}

/// Takes a lock for a lease that nobody renews, and returns its key.
async fn their_lock(scene: &Scene, name: &str, ttl: Duration) -> Vec<u8> {
    let mut them = scene.admin().await;
    let lease = them.lease_grant(ttl.as_secs().cast_signed(), None).await.unwrap().id();
    them.lock(format!("locks/{name}"), Some(LockOptions::new().with_lease(lease))).await.unwrap().key().into()
}

async fn until_contenders_are(scene: &Scene, count: usize) -> Vec<String> {
    let probe = || async { Ok(Some(scene.etcd.keys("locks").await?).filter(|keys| keys.len() == count)) };
    eventually(&format!("{count} contenders"), PROMPTLY, probe).await.unwrap()
}

#[tokio::test]
async fn their_holder_excludes_is_listed_and_wakes_ours() {
    let scene = Scene::single().await;
    let tap = Tap::before(scene.etcd.member(0).address()).await;
    tap.set("Range", Rule { keys_without_leases: true, ..Rule::default() });
    let locks = joined_at(&scene.table_through(&tap.address, LONG), "locks/{name}").await;
    let key = their_lock(&scene, "job", LONG).await;
    assert!(locks.try_lock("job").await.unwrap().is_none());
    let (mut listing, mut listed) = (locks.list(""), Vec::new());
    while let Some(page) = listing.next_page().await.unwrap() {
        listed.extend(page.into_iter().filter(|claim| claim.foreign));
    }
    let shown: Vec<_> = listed.iter().map(|it| (&*it.name, it.label.as_deref().map(str::as_bytes))).collect();
    assert_eq!(shown, [("job", Some(&key[..]))]);

    let waiter = scene.enqueue(&locks, "job").await;
    until_contenders_are(&scene, 2).await;
    assert!(waiter.is_waiting());
    scene.admin().await.unlock(key).await.unwrap();
    waiter.granted().await.release().await.unwrap();
    until_contenders_are(&scene, 0).await;
}

#[tokio::test]
async fn our_holder_excludes_beyond_its_ttl_and_wakes_theirs() {
    let scene = Scene::single().await;
    let held = joined(&scene, 2 * SHORT).await.lock("job").await.unwrap();
    let ours = async {
        until_contenders_are(&scene, 2).await;
        for _ in 0..4 {
            until_renewed(&held, 2 * SHORT).await;
        }
        let released = std::time::Instant::now();
        held.release().await.unwrap();
        released
    };
    let theirs = async { (their_lock(&scene, "job", LONG).await, std::time::Instant::now()).1 };
    let (released, granted) = join(ours, theirs).await;
    assert!(released < granted && granted - released < SHORT);
}

#[tokio::test]
async fn their_dead_holder_is_outlived_and_a_deleted_key_of_ours_is_a_loss() {
    let scene = Scene::single().await;
    let locks = joined(&scene, 2 * SHORT).await;
    their_lock(&scene, "job", SHORT).await;
    let held = timeout(2 * PROMPTLY, locks.lock("job")).await.unwrap().unwrap();

    let key = until_contenders_are(&scene, 1).await.remove(0);
    scene.admin().await.delete(key, None).await.unwrap();
    assert_eq!(timeout(PROMPTLY, held.lost()).await.unwrap(), Loss::Removed);
}

#[tokio::test]
async fn nested_names_never_share_a_revision_and_a_reader_is_refused() {
    let scene = Scene::single().await;
    let locks = joined(&scene, LONG).await;
    locks.lock("job").await.unwrap().release().await.unwrap();
    assert_eq!(locks.request("job").shared().acquire().await.unwrap_err().kind(), ErrorKind::Unsupported);

    their_lock(&scene, "job/a/a/a/a/a", LONG).await;
    for depth in 0..6 {
        let locks = locks.clone();
        tokio::spawn(async move { locks.lock(format!("job{}", "/a".repeat(depth))).await });
    }
    until_contenders_are(&scene, 7).await;
    let keys = scene.admin().await.get("locks/", Some(GetOptions::new().with_prefix())).await.unwrap();
    let revisions: std::collections::BTreeSet<_> =
        keys.kvs().iter().map(|key| key.create_revision()).collect();
    assert_eq!(revisions.len(), 7);
}

#[tokio::test]
async fn a_mixed_crowd_keeps_a_counter_exact() {
    let (scene, counter) = (&Scene::single().await, &AtomicU64::new(0));
    let add = async || {
        let seen = counter.load(Relaxed);
        scene.revision().await;
        counter.store(seen + 1, Relaxed);
    };
    let ours = (0..3).map(async |_| {
        let locks = joined(scene, LONG).await;
        for _ in 0..10 {
            let held = locks.lock("job").await.unwrap();
            add().await;
            held.release().await.unwrap();
        }
    });
    let theirs = (0..3).map(async |_| {
        for _ in 0..10 {
            let key = their_lock(scene, "job", LONG).await;
            add().await;
            scene.admin().await.unlock(key).await.unwrap();
        }
    });
    join(join_all(ours), join_all(theirs)).await;
    assert_eq!(counter.load(Relaxed), 60);
}
