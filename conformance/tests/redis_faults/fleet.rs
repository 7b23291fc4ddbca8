//! What must hold between leasehold and another library's clients, real or imitated.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{ErrorKind, Locks};
use tokio::sync::Barrier;
use tokio::time::{sleep, timeout};

pub const NAME: &str = "coupon/42";
pub const KEY: &str = "lock:coupon/42";
const PATIENCE: Duration = Duration::from_secs(30);

/// A client of the other library, and its lock at [`KEY`].
pub trait Peer {
    /// Takes the lock for `ttl`, if it is free.
    async fn try_lock(&mut self, ttl: Duration) -> bool;
    /// Waits as the library does, and takes the lock for longer than any test lasts.
    async fn lock(&mut self);
    /// Panics unless it still had the lock.
    async fn unlock(&mut self);
}

/// A client whose route also takes the other library's lock. `own` and `other` are the stores' tables.
pub async fn joined(own: &str, other: &str, protocol: &str) -> Locks {
    let config = format!(
        "[stores.default]\n{own}\n[stores.legacy]\n{other}\nprotocol = '{protocol}'\nkey = 'lock:{{name}}'\n\
         [[routes]]\nprefix = 'coupon/'\nstore = 'default'\nalso = 'legacy'"
    );
    Locks::from_config(&leasehold::Config::from_toml(&config).unwrap()).await.unwrap()
}

/// The TTL of `locks` must outlast the test, so that only a release can let the other side in.
pub async fn each_excludes_and_wakes_the_other(locks: &Locks, peer: &mut impl Peer) {
    for _ in 0..2 {
        let held = locks.lock(NAME).await.unwrap();
        assert!(!peer.try_lock(PATIENCE).await);
        let release = async {
            sleep(Duration::from_millis(300)).await;
            held.release().await.unwrap();
        };
        tokio::join!(timeout(PATIENCE, peer.lock()), release).0.unwrap();

        assert_eq!(
            locks.request(NAME).wait(Duration::from_millis(200)).acquire().await.unwrap_err().kind(),
            ErrorKind::Busy
        );
        assert!(locks.inspect(NAME).await.unwrap().iter().any(|claim| claim.foreign));
        let release = async {
            sleep(Duration::from_millis(300)).await;
            peer.unlock().await;
        };
        tokio::join!(timeout(PATIENCE, locks.lock(NAME)), release)
            .0
            .unwrap()
            .unwrap()
            .release()
            .await
            .unwrap();
    }
}

/// `silence` cuts `doomed` off for good, which to the store is as if it were killed.
pub async fn each_outlives_a_dead_holder(
    locks: &Locks,
    doomed: &Locks,
    silence: impl FnOnce(),
    mut dead: impl Peer,
    peer: &mut impl Peer,
) {
    assert!(dead.try_lock(Duration::from_millis(700)).await);
    drop(dead);
    timeout(PATIENCE, locks.lock(NAME)).await.unwrap().unwrap().release().await.unwrap();

    let held = doomed.lock(NAME).await.unwrap();
    sleep(held.ttl() + held.ttl() / 4).await;
    assert!(held.is_held() && !peer.try_lock(PATIENCE).await, "the other library's lock is renewed");
    silence();
    timeout(PATIENCE, peer.lock()).await.unwrap();
    assert!(!held.is_held());
    peer.unlock().await;
}

pub async fn a_mixed_crowd_keeps_a_counter_exact(clients: &[Locks], peers: &mut [impl Peer]) {
    const ROUNDS: usize = 10;
    let (counter, size) = (std::cell::Cell::new(0), clients.len() + peers.len());
    let (start, counter) = (&Arc::new(Barrier::new(size)), &counter);
    let count = async || {
        let read = counter.get();
        sleep(Duration::from_millis(5)).await;
        counter.set(read + 1);
    };
    let ours = clients.iter().map(async |locks| {
        start.wait().await;
        for _ in 0..ROUNDS {
            let held = locks.lock(NAME).await.unwrap();
            count().await;
            held.release().await.unwrap();
        }
    });
    let theirs = peers.iter_mut().map(async |peer| {
        start.wait().await;
        for _ in 0..ROUNDS {
            peer.lock().await;
            count().await;
            peer.unlock().await;
            sleep(Duration::from_millis(20)).await;
        }
    });
    timeout(2 * PATIENCE, async { tokio::join!(join_all(ours), join_all(theirs)) }).await.unwrap();
    assert_eq!(counter.get(), ROUNDS * size);
}
