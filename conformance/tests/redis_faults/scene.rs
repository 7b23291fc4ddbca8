//! Servers of a test's own, and their clients.

use std::time::{Duration, Instant};

use leasehold::{Config, ErrorKind, Guard, Locks, Severity};
use leasehold_testbed::{Deployment, Link, Member, Topology, eventually};
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub const NAMESPACE: &str = "shop";

/// So long that no renewal falls into a test.
pub const LONG: Duration = Duration::from_secs(600);

/// For tests that wait for renewals.
pub const SHORT: Duration = Duration::from_secs(3);

/// Far below the slow re-check of a waiter with a [`LONG`] TTL, so that only a wake-up comes in time.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Added to a store's table, it makes a call that cannot succeed fail soon.
pub const IMPATIENT: &str = "request_timeout = '600ms'\nretry_attempts = 1\nbreaker_threshold = 0\n";

/// Added to a store's table, it lets a test of something else go on at once after a loss of data.
pub const NO_PAUSE: &str = "after_data_loss = 'grant'\n";

pub struct Scene {
    pub redis: Deployment,
}

impl Scene {
    pub async fn new(topology: Topology) -> Self {
        Self { redis: Deployment::start(topology).await.unwrap() }
    }

    pub async fn single() -> Self {
        Self::new(Topology::redis()).await
    }

    pub fn table(&self, ttl: Duration) -> String {
        self.redis.store_table(NAMESPACE, ttl)
    }

    pub async fn client(&self, ttl: Duration) -> Locks {
        client(&self.table(ttl)).await
    }

    /// A client that does not pause after a loss of data.
    pub async fn unpausing(&self, ttl: Duration) -> Locks {
        client(&(self.table(ttl) + NO_PAUSE)).await
    }

    /// A client behind a link of its own. `more` adds to its store's table.
    pub async fn linked(&self, ttl: Duration, more: &str) -> (Locks, Link) {
        let link = self.redis.link().unwrap();
        (client(&(link.store_table(NAMESPACE, ttl) + more)).await, link)
    }

    /// Runs a command on the first member.
    pub async fn command(&self, words: &str) {
        self.redis.member(0).redis_command::<()>(words).await.unwrap();
    }

    /// The key of a held lock whose name needs no encoding.
    pub async fn key_of(&self, name: &str) -> String {
        let keys = self.redis.keys(NAMESPACE).await.unwrap();
        keys.into_iter().find(|key| key.ends_with(&format!(":lock:{name}"))).unwrap()
    }
}

pub struct Waiter(JoinHandle<leasehold::Result<Guard>>);

impl Waiter {
    /// Starts a call of `lock`, and returns once its claim is in the queue.
    pub async fn enqueue(locks: &Locks, name: &'static str) -> Self {
        let (ahead, waiting) = (locks.inspect(name).await.unwrap().len(), locks.clone());
        let call = tokio::spawn(async move { waiting.lock(name).await });
        let queued = || async { Ok((locks.inspect(name).await?.len() > ahead).then_some(())) };
        eventually("a queued claim", PATIENCE, queued).await.unwrap();
        Self(call)
    }

    pub fn is_waiting(&self) -> bool {
        !self.0.is_finished()
    }

    pub async fn granted(self) -> Guard {
        timeout(PATIENCE, self.0).await.expect("the waiter is woken").unwrap().unwrap()
    }
}

pub async fn client(table: &str) -> Locks {
    Locks::from_config(&Config::from_toml(&format!("[stores.default]\n{table}")).unwrap()).await.unwrap()
}

/// Takes a lock from a store that may still be on its way back.
pub async fn regain(locks: &Locks, name: &str) -> Guard {
    eventually("a grant", PATIENCE, || async { Ok(locks.try_lock(name).await?) }).await.unwrap()
}

/// Returns once a renewal that was sent after this call has been acknowledged.
pub async fn until_renewed(guard: &Guard) {
    let (called, whole) = (Instant::now(), guard.ttl() - guard.ttl() / 10);
    let renewed = || async {
        assert_eq!(guard.loss(), None);
        Ok((called.elapsed() + guard.valid_for() > whole + Duration::from_millis(5)).then_some(()))
    };
    eventually("a renewal", PATIENCE, renewed).await.unwrap();
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: leasehold::Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{:?}: {error}", error.kind());
}

/// What `check` finds at this severity, one finding a line. A failure counts as an error.
pub async fn findings(locks: &Locks, severity: Severity) -> String {
    let store = locks.check().await.stores.remove(0);
    assert!(store.error.is_none() || severity == Severity::Error, "{:?}", store.error);
    let found = store.findings.iter().filter(|it| it.severity == severity).map(|it| it.message.clone());
    found.chain(store.error.map(|error| error.to_string())).map(|line| line + "\n").collect()
}

/// How often the server has run a command, in scripts too.
pub async fn calls(server: &Member, command: &str) -> u64 {
    let statistics: String = server.redis_command("INFO commandstats").await.unwrap();
    let (_, rest) = statistics.split_once(&format!("cmdstat_{command}:calls=")).unwrap_or(("", "0"));
    rest.split(',').next().unwrap().parse().unwrap()
}

/// The name of each claim in order, and then the foreign keys.
pub async fn listed(locks: &Locks) -> Vec<String> {
    let (mut listing, mut names) = (locks.list(""), Vec::new());
    while let Some(page) = listing.next_page().await.unwrap() {
        names.extend(page.into_iter().map(|claim| claim.name));
    }
    names.sort();
    names.extend_from_slice(listing.strays());
    names
}
