//! A database of a test's own, and its clients.

use std::io::Write;
use std::process::{Output, Stdio};
use std::sync::{Arc, Weak};
use std::time::Duration;

use leasehold::{Config, ErrorKind, Guard, Locks, Severity};
use leasehold_testbed::{Deployment, Link, Topology, eventually, unique_namespace};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

pub const NAMESPACE: &str = "shop";

/// So long that no renewal or expiry falls into a test.
pub const LONG: Duration = Duration::from_secs(600);

/// For tests that wait for renewals.
pub const SHORT: Duration = Duration::from_secs(3);

pub const PATIENCE: Duration = Duration::from_secs(30);

/// What the release 7e24d4b installs.
pub const RELEASED_LAYOUT: &str = include_str!("released/layout.sql");
pub const RELEASED_FENCE: &str = include_str!("released/fence.sql");

pub struct Scene {
    pub servers: Arc<Deployment>,
    /// The client's role, which owns an empty database of the same name.
    pub role: String,
}

impl Scene {
    pub async fn on(topology: Topology) -> Self {
        Self { servers: Arc::new(Deployment::start(topology).await.unwrap()), role: "app".into() }
    }

    /// On a server that the tests which run at the same time share.
    pub async fn new() -> Self {
        Self::with_database("").await
    }

    /// `options` are those of `CREATE DATABASE`.
    pub async fn with_database(options: &str) -> Self {
        static SHARED: Mutex<Weak<Deployment>> = Mutex::const_new(Weak::new());
        let mut shared = SHARED.lock().await;
        let servers = match shared.upgrade() {
            Some(servers) => servers,
            None => Self::on(Topology::postgres()).await.servers,
        };
        *shared = Arc::downgrade(&servers);
        let (role, admin) = (unique_namespace(), servers.member(0).postgres().await.unwrap());
        admin.batch_execute(&format!("CREATE ROLE {role} LOGIN")).await.unwrap();
        admin.batch_execute(&format!("CREATE DATABASE {role} OWNER {role} {options}")).await.unwrap();
        Self { servers, role }
    }

    fn as_role(&self, table: String) -> String {
        table.replace("username = \"app\"", &format!("username = {:?}", self.role))
    }

    pub fn table(&self, ttl: Duration) -> String {
        self.as_role(self.servers.store_table(NAMESPACE, ttl))
    }

    pub async fn client(&self, ttl: Duration) -> Locks {
        client(&self.table(ttl)).await
    }

    /// A client behind a link of its own. `more` adds to its store's table.
    pub async fn linked(&self, ttl: Duration, more: &str) -> (Locks, Link) {
        let link = self.servers.link().unwrap();
        (client(&(self.as_role(link.store_table(NAMESPACE, ttl)) + more)).await, link)
    }

    /// A superuser's connection to the database, on the primary.
    pub async fn admin(&self) -> Client {
        self.servers.member(self.servers.leader().await.unwrap()).postgres_in(&self.role).await.unwrap()
    }

    /// Runs statements, in which `ROLE_NAME` stands for the client's role.
    pub async fn sql(&self, statements: &str) {
        self.admin().await.batch_execute(&statements.replace("ROLE_NAME", &self.role)).await.unwrap();
    }

    pub async fn count(&self, rows: &str) -> i64 {
        self.admin().await.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).await.unwrap().get(0)
    }

    /// Makes a further role, and returns the table of a client that logs in to this database with it.
    pub async fn add_role(&self, role: &str) -> String {
        self.sql(&format!("CREATE ROLE {role} LOGIN")).await;
        let address = self.servers.member(0).address();
        let table =
            self.table(LONG).replace(&format!("username = {:?}", self.role), &format!("username = {role:?}"));
        table.replace(&address, &format!("{address}/{}", self.role))
    }

    /// Pipes a script to `psql`.
    pub fn psql(&self, script: &str) -> Output {
        let mut psql = self.servers.member(0).postgres_program("psql");
        psql.args(["-X", "-d", &self.role])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut psql = psql.spawn().unwrap();
        psql.stdin.take().unwrap().write_all(script.replace("ROLE_NAME", &self.role).as_bytes()).unwrap();
        psql.wait_with_output().unwrap()
    }

    /// Waits until this many sessions of the database wait for an event of this name or type.
    pub async fn until_waiting(&self, count: usize, event: &str) {
        let sessions = "pg_stat_activity WHERE datname = current_database()";
        self.until(&format!(
            "SELECT count(*) = {count} FROM {sessions} AND '{event}' IN (wait_event, wait_event_type)"
        ))
        .await;
    }

    /// Waits until a query returns true.
    pub async fn until(&self, query: &str) {
        let admin = self.admin().await;
        let probe = || async { Ok(admin.query_one(query, &[]).await?.get::<_, bool>(0).then_some(())) };
        eventually(query, PATIENCE, probe).await.unwrap();
    }

    pub async fn until_claims_are(&self, count: usize) {
        self.until(&format!("SELECT count(*) = {count} FROM leasehold_claims")).await;
    }

    /// Starts a call of `lock`, and returns once its claim is in the table.
    pub async fn enqueue(&self, locks: &Locks, name: &'static str) -> Waiter {
        let last = "SELECT coalesce(max(sequence), 0) FROM leasehold_claims";
        let (last, locks) =
            (self.admin().await.query_one(last, &[]).await.unwrap().get::<_, i64>(0), locks.clone());
        let call = tokio::spawn(async move { locks.lock(name).await });
        self.until(&format!("SELECT count(*) > 0 FROM leasehold_claims WHERE sequence > {last}")).await;
        Waiter(call)
    }
}

pub struct Waiter(pub JoinHandle<leasehold::Result<Guard>>);

impl Waiter {
    /// For longer than a waiter takes to look at its queue.
    pub async fn keeps_waiting(&self) {
        sleep(Duration::from_millis(1300)).await;
        assert!(!self.0.is_finished(), "the waiter has returned");
    }

    pub async fn granted(self) -> Guard {
        timeout(PATIENCE, self.0).await.expect("the waiter is woken").unwrap().unwrap()
    }
}

pub fn config(table: &str) -> leasehold::Result<Config> {
    Config::from_toml(&format!("[stores.default]\n{table}"))
}

pub async fn client(table: &str) -> Locks {
    Locks::from_config(&config(table).unwrap()).await.unwrap()
}

/// Why a client with this table gets no lock.
pub async fn refusal(table: &str) -> (ErrorKind, String) {
    let attempt = async { Locks::from_config(&config(table)?).await?.lock("a").await };
    let error = attempt.await.unwrap_err();
    (error.kind(), error.to_string())
}

/// How much the finding of `check` with these words matters, if there is one.
pub async fn finding(locks: &Locks, words: &str) -> Option<Severity> {
    let store = locks.check().await.stores.remove(0);
    println!("{store:#?}");
    store.findings.iter().find(|finding| finding.message.contains(words)).map(|finding| finding.severity)
}

pub fn sqlstate<T: std::fmt::Debug>(outcome: Result<T, tokio_postgres::Error>) -> String {
    outcome.unwrap_err().code().unwrap().code().into()
}
