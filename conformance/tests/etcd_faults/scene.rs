//! A cluster of a test's own, and its clients.

use std::time::Duration;

use etcd_client::{Client, GetOptions, KeyValue, PutOptions};
use leasehold::backend::Severity;
use leasehold::{Config, Guard, Locks, Mode};
use leasehold_testbed::{Deployment, Link, Topology, eventually};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::tap::Tap;

pub const NAMESPACE: &str = "shop";

/// So long that no renewal falls into a test.
pub const LONG: Duration = Duration::from_secs(600);

/// For tests that wait for renewals.
pub const SHORT: Duration = Duration::from_secs(2);

/// Below the slow re-check of a waiter with a [`LONG`] TTL, so that only a watch wakes it in time.
pub const PROMPTLY: Duration = Duration::from_secs(5);

/// For tests that remove claims by hand, which is a loss of data to their client.
pub const NO_PAUSE: &str = "after_data_loss = \"grant\"\n";

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Scene {
    pub etcd: Deployment,
}

impl Scene {
    pub async fn new(topology: Topology) -> Self {
        Self { etcd: Deployment::start(topology).await.unwrap() }
    }

    pub async fn single() -> Self {
        Self::new(Topology::etcd(1)).await
    }

    pub fn table(&self, ttl: Duration) -> String {
        self.etcd.store_table(NAMESPACE, ttl)
    }

    pub async fn client(&self, ttl: Duration) -> Locks {
        client(&self.table(ttl)).await
    }

    /// A client that goes on granting when its claims are removed by hand.
    pub async fn unpausing(&self, ttl: Duration) -> Locks {
        client(&(self.table(ttl) + NO_PAUSE)).await
    }

    /// A client behind a link of its own. `more` adds to its store's table.
    pub async fn linked(&self, ttl: Duration, more: &str) -> (Locks, Link) {
        let link = self.etcd.link().unwrap();
        (client(&(link.store_table(NAMESPACE, ttl) + more)).await, link)
    }

    /// The table of a client that reaches the first member at another address.
    pub fn table_through(&self, address: &str, ttl: Duration) -> String {
        let table = self.table(ttl);
        let lines = table.lines().filter(|line| !line.starts_with("endpoints"));
        lines.fold(format!("endpoints = [{address:?}]\n"), |table, line| table + line + "\n")
    }

    /// A client behind a tap of its own. `more` adds to its store's table.
    pub async fn tapped(&self, ttl: Duration, more: &str) -> (Locks, Tap) {
        let tap = Tap::before(self.etcd.member(0).address()).await;
        (client(&(self.table_through(&tap.address, ttl) + more)).await, tap)
    }

    /// Panics if the guard counts for longer than etcd would keep its key, which etcd tells in whole seconds.
    pub async fn assert_covers(&self, guard: &Guard) {
        let valid_for = guard.valid_for();
        let (asked, lease) =
            (std::time::Instant::now(), self.queue(guard.name()).await.first().map(KeyValue::lease));
        let left = self.admin().await.lease_time_to_live(lease.unwrap_or(1), None).await.unwrap().ttl();
        let at_most = Duration::from_secs((left + 1).cast_unsigned()) + asked.elapsed();
        assert!(valid_for <= at_most, "the guard counts for {valid_for:?}, and its key stays for {left} s");
    }

    pub async fn admin(&self) -> Client {
        let member = self.etcd.members().iter().find(|member| member.is_running()).unwrap();
        member.etcd().await.unwrap()
    }

    /// The keys of a name that needs no encoding, front first.
    pub async fn queue(&self, name: &str) -> Vec<KeyValue> {
        let prefix = format!("{NAMESPACE}/claims/{name}/");
        let mut reply = self.admin().await.get(prefix, Some(GetOptions::new().with_prefix())).await.unwrap();
        let mut keys = reply.take_kvs();
        keys.sort_by_key(KeyValue::create_revision);
        keys
    }

    /// Which claim is at the front of a name's queue.
    pub async fn front(&self, name: &str) -> i64 {
        self.queue(name).await[0].create_revision()
    }

    pub async fn leases(&self) -> usize {
        self.admin().await.leases().await.unwrap().leases().len()
    }

    /// Puts a fixture's keys. It has a key, a space and a value on each line, in the order of their creation. Its marks
    /// go on a lease of an hour.
    pub async fn load(&self, fixture: &str) {
        let mut admin = self.admin().await;
        let lease = admin.lease_grant(3600, None).await.unwrap().id();
        for (key, value) in fixture.lines().map(|line| line.split_once(' ').unwrap()) {
            let options = key.contains("/marks/").then(|| PutOptions::new().with_lease(lease));
            admin.put(key, value, options).await.unwrap();
        }
    }

    pub async fn until_queue_is(&self, name: &str, length: usize) -> Vec<KeyValue> {
        let probe = || async { Ok(Some(self.queue(name).await).filter(|queue| queue.len() == length)) };
        eventually(&format!("{length} claims on {name}"), PATIENCE, probe).await.unwrap()
    }

    pub async fn revision(&self) -> i64 {
        self.admin().await.get("any", None).await.unwrap().header().unwrap().revision()
    }

    /// Starts a call of `lock`, and returns once its claim is in the queue.
    pub async fn enqueue(&self, locks: &Locks, name: &'static str) -> Waiter {
        self.enqueue_as(Mode::Exclusive, locks, name).await
    }

    pub async fn enqueue_as(&self, mode: Mode, locks: &Locks, name: &'static str) -> Waiter {
        let ahead = self.queue(name).await.len();
        let call = tokio::spawn(locks.request(name).mode(mode).acquire());
        self.until_queue_is(name, ahead + 1).await;
        Waiter(call)
    }

    /// One of the first member's metrics, summed over its labels.
    pub async fn metric(&self, name: &str) -> u64 {
        self.etcd.member(0).etcd_metric(name).await.unwrap()
    }

    pub async fn until_watches_are(&self, count: u64) {
        let probe =
            || async { Ok((self.metric("etcd_debugging_mvcc_watcher_total").await == count).then_some(())) };
        eventually(&format!("{count} watches"), PATIENCE, probe).await.unwrap();
    }
}

pub struct Waiter(JoinHandle<leasehold::Result<Guard>>);

impl Waiter {
    pub fn is_waiting(&self) -> bool {
        !self.0.is_finished()
    }

    pub async fn granted(self) -> Guard {
        timeout(PROMPTLY, self.0).await.expect("the waiter is woken").unwrap().unwrap()
    }
}

pub fn config(table: &str) -> Config {
    Config::from_toml(&format!("[stores.default]\n{table}")).unwrap()
}

pub async fn client(table: &str) -> Locks {
    Locks::from_config(&config(table)).await.unwrap()
}

/// The gravest finding of `check` that holds `text`.
pub async fn severity_of(locks: &Locks, text: &str) -> Option<Severity> {
    let report = locks.check().await.stores.remove(0);
    report.findings.iter().filter(|finding| finding.message.contains(text)).map(|it| it.severity).max()
}

pub async fn until(what: &str, condition: impl Fn() -> bool) {
    eventually(what, PATIENCE, || async { Ok(condition().then_some(())) }).await.unwrap();
}

/// Returns once a renewal that was sent after this call has been acknowledged. `ttl` is the granted one.
pub async fn until_renewed(guard: &Guard, ttl: Duration) {
    let (called, whole) = (std::time::Instant::now(), ttl - ttl / 10);
    until("a renewal", || {
        assert_eq!(guard.loss(), None);
        called.elapsed() + guard.valid_for() > whole + Duration::from_millis(5)
    })
    .await;
}
