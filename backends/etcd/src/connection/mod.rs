//! Requests to a cluster, through one member at a time.
//!
//! etcd-client's own balancing ignores health, so each connection leads to one member, and is left as soon as a
//! request on it fails.

mod date;
mod dial;
mod member;
mod watch;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use etcd_client::{
    DeleteOptions, DeleteResponse, GetOptions, GetResponse, KvClient, ResponseHeader, Txn, TxnResponse,
    WatchOptions,
};
use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Moment, Runtime, Settings};
use leasehold_core::{Error, Result};
use tokio::sync::Semaphore;
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

pub(crate) use self::member::{Connection, LeaseListing};
use self::watch::Watch;
use crate::error::{Cause, Failure, Reply};
use crate::layout::Layout;

/// How long a connection may be silent. Balancers and firewalls forget idle ones without a word, and etcd objects to
/// HTTP/2 pings on them.
const QUIET: Duration = Duration::from_secs(4);

/// How many requests are under way for waiters. They share the connection with renewals, and one client may wait for
/// very many names.
const LOOKS: usize = 64;

/// The configured members, and the connection in use.
pub(crate) struct Cluster {
    pub settings: Arc<Settings>,
    pub layout: Layout,
    pub runtime: Runtime,
    /// The configured limit of one request.
    pub timeout: Duration,
    /// Ends the connections and the background tasks.
    pub closed: CancellationToken,
    /// See [`Connection::has_limited_user`].
    pub has_limited_user: AtomicBool,
    /// The turns of the requests that are made for waiters.
    pub looks: Semaphore,
    endpoints: Endpoints,
    reach: Sender<Reach>,
    /// The cluster that last answered, and its highest revision.
    id: AtomicU64,
    revision: AtomicI64,
}

enum Reach {
    Down(Error),
    Dialling { since: Moment },
    Up(Arc<Connection>),
}

impl Cluster {
    pub fn new(settings: Settings, layout: Layout, runtime: Runtime) -> Result<Arc<Self>> {
        dial::validate(&settings)?;
        Ok(Arc::new(Self {
            endpoints: Endpoints::new(settings.endpoints.clone(), runtime.clone()),
            reach: Sender::new(Reach::Down(Error::unavailable("not connected"))),
            timeout: settings.request_timeout,
            closed: CancellationToken::new(),
            has_limited_user: AtomicBool::new(false),
            looks: Semaphore::new(LOOKS),
            id: AtomicU64::new(0),
            revision: AtomicI64::new(0),
            settings: Arc::new(settings),
            layout,
            runtime,
        }))
    }

    /// Makes a request through the current member.
    pub async fn call<T, F: Future<Output = Reply<T>>>(
        self: &Arc<Self>,
        timeout: Duration,
        request: impl Fn(Arc<Connection>) -> F,
    ) -> Reply<T> {
        let connection = self.connect(timeout).await.map_err(Failure::unsent)?;
        connection.send(timeout, request).await.map_err(|failure| match failure.cause {
            Cause::Member => self.leave(&connection, &failure),
            _ => failure,
        })
    }

    /// A renewal has little time. If it took its handshake and login down with it, a slow member could never be
    /// reached. If it waited for an old attempt, one lost packet would hold it up. So attempts outlive calls, and race.
    async fn connect(self: &Arc<Self>, timeout: Duration) -> Result<Arc<Connection>> {
        let (mut reach, now) = (self.reach.subscribe(), self.runtime.now());
        self.reach.send_if_modified(|reach| {
            match reach {
                Reach::Up(_) => return false,
                Reach::Dialling { since } if now - *since < timeout => return false,
                _ => *reach = Reach::Dialling { since: now },
            }
            self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(self.clone().dial(now)));
            true
        });
        let outcome = async {
            match reach.wait_for(|reach| !matches!(reach, Reach::Dialling { .. })).await.as_deref() {
                Ok(Reach::Up(connection)) => Ok(connection.clone()),
                Ok(Reach::Down(error)) => Err(error.clone()),
                _ => Err(Error::unavailable("not connected")),
            }
        };
        self.runtime.timeout(timeout, outcome).await
    }

    async fn dial(self: Arc<Self>, began: Moment) {
        let dialled =
            self.endpoints.connect(self.timeout, Endpoints::HEAD_START, |address| self.open(address));
        let dialled = dialled.await;
        self.reach.send_modify(|reach| match (&*reach, dialled) {
            (Reach::Up(_), _) => {}
            (_, Ok((_, connection))) => {
                self.has_limited_user.store(connection.has_limited_user, Relaxed);
                let probes = self.clone().probe(connection.clone());
                self.runtime.spawn(connection.left.clone().run_until_cancelled_owned(probes));
                *reach = Reach::Up(connection);
            }
            (Reach::Dialling { since }, Err(error)) if *since == began => *reach = Reach::Down(error),
            _ => {}
        });
    }

    /// A new connection to a member that has answered.
    pub async fn open(&self, address: Address) -> Result<Arc<Connection>> {
        let opened =
            Connection::open(address, self.settings.clone(), &self.layout, self.closed.child_token());
        let opened = opened.await.map_err(|failure| failure.needing("read", &self.layout));
        Ok(opened.map_err(|it| if self.settings.tls.is_some() { it.over_tls() } else { it })?)
    }

    /// Keeps the connection in use from falling idle, and finds out if it is dead before a call has to.
    async fn probe(self: Arc<Self>, connection: Arc<Connection>) {
        let (record, count) = (self.layout.record(), &GetOptions::new().with_count_only());
        loop {
            let heard = *connection.heard.lock();
            sleep_until(heard + QUIET).await;
            if *connection.heard.lock() != heard {
                continue;
            }
            let read = connection
                .send(self.timeout, |to| async move { Ok(to.kv().get(record, Some(count.clone())).await?) });
            match read.await {
                Err(failure) if failure.cause == Cause::Member => {
                    return drop(self.leave(&connection, &failure));
                }
                _ => *connection.heard.lock() = Instant::now(),
            }
        }
    }

    /// The failure is worth a retry even if it is over a certificate: the next connection reads those anew.
    fn leave(&self, connection: &Arc<Connection>, failure: &Failure) -> Failure {
        let failure = Failure::member(&failure.error);
        let left = self.reach.send_if_modified(|reach| {
            let is_current = matches!(reach, Reach::Up(current) if Arc::ptr_eq(current, connection));
            if is_current {
                self.endpoints.leave(&connection.address);
                *reach = Reach::Down(failure.error.clone());
            }
            is_current
        });
        if left {
            connection.left.cancel();
            tracing::debug!(target: "leasehold", error = %failure.error, "leaving an etcd member");
        }
        failure
    }

    pub fn disconnect(&self) {
        self.closed.cancel();
        self.reach.send_replace(Reach::Down(Error::unavailable("the client was closed")));
    }

    /// A linearizable read.
    pub async fn get(
        self: &Arc<Self>,
        timeout: Duration,
        key: &[u8],
        options: GetOptions,
    ) -> Reply<GetResponse> {
        let get = |mut keys: KvClient| {
            let options = options.clone();
            async move { keys.get(key, Some(options)).await }
        };
        self.on_keys(timeout, "read", get, GetResponse::header).await
    }

    /// Unlike a txn, this works when the database is full.
    pub async fn delete(self: &Arc<Self>, timeout: Duration, key: &[u8]) -> Reply<DeleteResponse> {
        let delete = |mut keys: KvClient| async move { keys.delete(key, None).await };
        self.on_keys(timeout, "write", delete, DeleteResponse::header).await
    }

    pub async fn delete_all(self: &Arc<Self>, prefix: &str) -> Reply<()> {
        let delete = |mut keys: KvClient| async move {
            keys.delete(prefix, Some(DeleteOptions::new().with_prefix())).await
        };
        self.on_keys(self.timeout, "write", delete, DeleteResponse::header).await.map(drop)
    }

    pub async fn txn(self: &Arc<Self>, timeout: Duration, txn: &Txn) -> Reply<TxnResponse> {
        let commit = |mut keys: KvClient| async move { keys.txn(txn.clone()).await };
        self.on_keys(timeout, "read and write", commit, TxnResponse::header).await
    }

    /// Returns once the member reports every later change.
    pub async fn watch(self: &Arc<Self>, key: &[u8], options: WatchOptions) -> Reply<Watch> {
        let (_turn, options) = (self.looks.acquire().await, &options);
        self.call(self.timeout, |to| async move { to.watch(key, options.clone()).await }).await
    }

    /// The time by a member's clock, in seconds of Unix time, if it tells.
    pub async fn date(self: &Arc<Self>) -> Option<u64> {
        let connection = self.connect(self.timeout).await.ok()?;
        tokio::time::timeout(self.timeout / 3, date::ask(&connection, self.settings.tls.is_some()))
            .await
            .ok()?
    }

    /// Each of these requests sees all that was answered before it was sent, so its revision cannot be lower.
    async fn on_keys<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        self: &Arc<Self>,
        timeout: Duration,
        right: &str,
        request: impl Fn(KvClient) -> F,
        header: fn(&T) -> Option<&ResponseHeader>,
    ) -> Reply<T> {
        let (before, request) = (self.revision.load(Relaxed), &request);
        let observed = self.call(timeout, |to| async move {
            let reply = request(to.kv()).await?;
            self.observe(&to.address, before, header(&reply).ok_or_else(Failure::garbled)?);
            Ok(reply)
        });
        observed.await.map_err(|failure| failure.needing(right, &self.layout))
    }

    fn observe(&self, member: &Address, before: i64, header: &ResponseHeader) {
        let (id, revision) = (header.cluster_id(), header.revision());
        if ![0, id].contains(&self.id.swap(id, Relaxed)) {
            tracing::error!(target: "leasehold", %member, "another etcd cluster answers than before, and does not know the locks of that one");
        }
        if revision >= before {
            self.revision.fetch_max(revision, Relaxed);
        } else if self.revision.swap(revision, Relaxed) >= before {
            tracing::error!(target: "leasehold", %member, from = before, to = revision, "etcd's revision has fallen, and tokens with it; raise generation");
        }
    }
}
