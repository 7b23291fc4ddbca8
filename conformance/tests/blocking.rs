//! `leasehold::blocking` on real servers, from threads that have no runtime.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use leasehold::{Config, ErrorKind, Locks, Outcome, blocking};
use leasehold_testbed::{Deployment, Topology, block_on, unique_namespace};
use tokio::runtime::Builder;

const WAIT: Duration = Duration::from_secs(60);

fn client(store: &Deployment, namespace: &str) -> Locks {
    let table = store.store_table(namespace, Duration::from_secs(20));
    Locks::builder(Config::from_toml(&format!("[stores.default]\n{table}")).unwrap()).build().unwrap()
}

/// Adds to the counter in two steps, so that holders who overlap lose a count.
fn count(locks: &blocking::Locks, counter: &AtomicU64, times: u64) {
    for _ in 0..times {
        let counted = locks.request("counter").wait(WAIT).run(|_| {
            let seen = counter.load(Relaxed);
            thread::yield_now();
            counter.store(seen + 1, Relaxed);
        });
        assert_eq!(counted.unwrap(), Outcome::Finished(()));
    }
}

fn threads_of_two_clients_take_turns(topology: Topology) {
    let (store, namespace) = (block_on(Deployment::start(topology)).unwrap(), unique_namespace());
    let clients = [(); 2].map(|()| blocking::Locks::try_from(client(&store, &namespace)).unwrap());
    let counter = AtomicU64::new(0);
    thread::scope(|scope| {
        for locks in clients.iter().chain(&clients) {
            scope.spawn(|| count(locks, &counter, 10));
        }
    });
    assert_eq!(counter.into_inner(), 40);
    clients.iter().for_each(|locks| locks.close().unwrap());
}

#[test]
fn on_redis() {
    threads_of_two_clients_take_turns(Topology::redis());
}

#[test]
fn on_etcd() {
    threads_of_two_clients_take_turns(Topology::etcd(1));
}

#[test]
fn on_zookeeper() {
    threads_of_two_clients_take_turns(Topology::zookeeper(1));
}

#[test]
fn a_redis_client_is_shared_with_a_runtime_that_stands_still() {
    let store = block_on(Deployment::start(Topology::redis())).unwrap();
    let shared = client(&store, &unique_namespace());
    let (locks, counter) = (blocking::Locks::try_from(shared.clone()).unwrap(), AtomicU64::new(0));
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        for _ in 0..200 {
            shared.lock("counter").await.unwrap().release().await.unwrap();
        }
        assert_eq!(locks.lock("counter").unwrap_err().kind(), ErrorKind::Unsupported);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _context = runtime.enter();
                count(&locks, &counter, 100);
            });
        });
    });
    assert_eq!(counter.into_inner(), 100);
    locks.close().unwrap();
}

/// Releases its lock and takes another, as its thread ends.
struct Cleanup(blocking::Locks, Option<blocking::Guard>);

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.1.take().unwrap().release().unwrap();
        self.0.lock("cleanup").unwrap().release().unwrap();
    }
}

/// A panic there aborts the process.
#[test]
fn a_thread_locals_destructor_can_make_blocking_calls() {
    thread_local!(static CLEANUP: RefCell<Option<Cleanup>> = const { RefCell::new(None) });
    let store = block_on(Deployment::start(Topology::redis())).unwrap();
    let locks = blocking::Locks::try_from(client(&store, &unique_namespace())).unwrap();
    let shared = locks.clone();
    // Destructors run in the reverse order of first use, so whatever the call keeps in the thread is gone before ours.
    let work =
        move || CLEANUP.with_borrow_mut(|it| *it = Some(Cleanup(shared.clone(), shared.lock("held").ok())));
    thread::spawn(work).join().unwrap();
    assert!(locks.try_lock("held").unwrap().is_some());
}
