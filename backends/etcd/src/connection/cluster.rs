//! The requests that the backend makes, each on the connection in use.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use etcd_client::{
    DeleteOptions, DeleteResponse, GetOptions, GetResponse, KeyValue, KvClient, ResponseHeader, Txn, TxnOp,
    TxnOpResponse, TxnResponse, WatchOptions,
};
use futures_util::future::try_join_all;
use leasehold_core::backend::kit::{Address, Reconnecting};
use leasehold_core::backend::{Runtime, Settings, StoreTime};
use leasehold_core::{Error, Result};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::dial::Dialer;
use super::member::{Connection, LeaseListing};
use super::watch::Watch;
use super::{date, transport};
use crate::error::{Cause, Failure, Reply};
use crate::history::History;
use crate::layout::Layout;

/// How many requests are under way for waiters. They share the connection with renewals, one client may wait for very
/// many names, and the client's scheduler does not count waits.
const MAX_WAITER_REQUESTS: usize = 64;

/// The configured members, and the connection in use.
pub(crate) struct Cluster {
    pub settings: Arc<Settings>,
    pub layout: Layout,
    pub runtime: Runtime,
    /// The configured limit of one request.
    pub timeout: Duration,
    /// Ends the connections and the background tasks.
    pub closed: CancellationToken,
    /// Each request that is made for a waiter holds one of these.
    pub waiter_permits: Semaphore,
    pub history: Arc<History>,
    connection: Reconnecting<Dialer>,
}

impl Cluster {
    pub fn new(settings: Settings, layout: Layout, runtime: Runtime) -> Result<Arc<Self>> {
        validate(&settings)?;
        let settings = Arc::new(settings);
        let closed = CancellationToken::new();
        let history = Arc::new(History::new(settings.signals.clone()));
        let dialer = Dialer::new(settings.clone(), layout.clone(), history.clone(), closed.clone(), &runtime);
        Ok(Arc::new(Self {
            connection: Reconnecting::new(dialer, runtime.clone()),
            timeout: settings.request_timeout,
            waiter_permits: Semaphore::new(MAX_WAITER_REQUESTS),
            settings,
            layout,
            runtime,
            closed,
            history,
        }))
    }

    /// See [`Connection::has_limited_user`].
    pub fn has_limited_user(&self) -> bool {
        self.connection.dialer().has_limited_user.load(Relaxed)
    }

    /// The connection in use. From its first use on, a task watches over it.
    pub async fn connect(self: &Arc<Self>, timeout: Duration) -> Result<Arc<Connection>> {
        let connection = self.connection.get(timeout).await?;
        if !connection.is_watched.swap(true, Relaxed) {
            let cluster = self.clone();
            let watched = connection.clone();
            self.runtime.spawn(async move {
                watched.until_broken(cluster.layout.record(), cluster.timeout).await;
                cluster.connection.discard(&watched);
            });
        }
        Ok(connection)
    }

    /// A connection of its own to a member that has answered.
    pub async fn open(&self, address: Address) -> Result<Arc<Connection>> {
        self.connection.dialer().open(address).await.map(Arc::new)
    }

    pub fn disconnect(&self) {
        self.connection.close();
        self.closed.cancel();
    }

    /// Makes a request through the current member, and leaves that member if it is to blame for a failure.
    pub async fn call<T, F: Future<Output = Reply<T>>>(
        self: &Arc<Self>,
        timeout: Duration,
        request: impl Fn(Arc<Connection>) -> F,
    ) -> Reply<T> {
        let connection = self.connect(timeout).await.map_err(Failure::unsent)?;
        match connection.send(timeout, request).await {
            Err(Failure { cause: Cause::Member, error }) => {
                if self.connection.discard(&connection) {
                    tracing::debug!(target: "leasehold", %error, "leaving an etcd member");
                }
                // Even a refused certificate is worth a retry, as the next connection reads the files anew.
                Err(Failure::member(error))
            }
            reply => reply,
        }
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

    /// Linearizable reads of one key or range for each of `keys`, in one request where the server allows that.
    pub async fn get_each(
        self: &Arc<Self>,
        keys: &[String],
        options: GetOptions,
    ) -> Reply<(ResponseHeader, Vec<Vec<KeyValue>>)> {
        if keys.len() > 1 {
            let gets: Vec<_> =
                keys.iter().map(|key| TxnOp::get(key.as_str(), Some(options.clone()))).collect();
            match self.txn(self.timeout, &Txn::new().and_then(gets)).await {
                // A full database refuses even this transaction, and a server may allow few operations in one.
                Err(failure) if matches!(failure.cause, Cause::Full | Cause::TooLarge) => {}
                reply => return found_by(reply?, keys.len()).ok_or_else(Failure::garbled),
            }
        }
        let mut replies =
            try_join_all(keys.iter().map(|key| self.get(self.timeout, key.as_bytes(), options.clone())))
                .await?;
        let header = replies.last_mut().and_then(GetResponse::take_header).ok_or_else(Failure::garbled)?;
        Ok((header, replies.iter_mut().map(GetResponse::take_kvs).collect()))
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

    /// It must have an operation. A member answers a txn without one by itself, however far it lags, and that would
    /// look like a revision that has fallen.
    pub async fn txn(self: &Arc<Self>, timeout: Duration, txn: &Txn) -> Reply<TxnResponse> {
        let commit = |mut keys: KvClient| async move { keys.txn(txn.clone()).await };
        self.on_keys(timeout, "read and write", commit, TxnResponse::header).await
    }

    /// The cluster's id, revision and term, by a linearizable read.
    pub async fn header(self: &Arc<Self>) -> Reply<ResponseHeader> {
        let count = GetOptions::new().with_count_only();
        let mut reply = self.get(self.timeout, self.layout.record().as_bytes(), count).await?;
        reply.take_header().ok_or_else(Failure::garbled)
    }

    /// The same by a write, whose term can be trusted: a member that was paused, or has just loaded a snapshot, can
    /// answer a read with an earlier one. It deletes a key that never exists, which works on a full database and leaves
    /// no history.
    pub async fn committed_header(self: &Arc<Self>, timeout: Duration) -> Reply<ResponseHeader> {
        let mut reply = self.delete(timeout, self.layout.seal(0).as_bytes()).await?;
        reply.take_header().ok_or_else(Failure::garbled)
    }

    /// A lease as the leader sees it. Writes that another member has answered may be missing from its keys.
    pub async fn list_lease(
        self: &Arc<Self>,
        timeout: Duration,
        id: i64,
        with_keys: bool,
    ) -> Reply<LeaseListing> {
        self.call(timeout, |to| async move { to.list_lease(id, with_keys).await }).await
    }

    /// Ends a lease. Returns whether another try would be of no use.
    pub async fn revoke(self: &Arc<Self>, timeout: Duration, id: i64) -> bool {
        let revoked = self.call(timeout, |to| async move { Ok(to.client.lease_client().revoke(id).await?) });
        !revoked.await.is_err_and(|failure| matches!(failure.cause, Cause::Member | Cause::Unsent))
    }

    /// Returns once the member reports every later change.
    pub async fn watch(self: &Arc<Self>, key: &[u8], options: WatchOptions) -> Reply<Watch> {
        let _permit = self.waiter_permits.acquire().await;
        let options = &options;
        self.call(self.timeout, |to| async move { to.watch(key, options.clone()).await }).await
    }

    /// The time by a member's clock, or `None` if the member works and does not tell it.
    pub async fn time(self: &Arc<Self>) -> Result<Option<StoreTime>> {
        let connection = self.connect(self.timeout).await?;
        let sent = self.runtime.now();
        let asked = date::ask(&connection, self.settings.tls.is_some());
        if let Ok(Some(date)) = tokio::time::timeout(self.timeout / 2, asked).await {
            let time = StoreTime::new(date, Duration::from_secs(1));
            *connection.last_time.lock() = Some((time, sent..self.runtime.now()));
            return Ok(Some(time));
        }
        // An outage must not pass for a store without a clock, or each host would go by its own.
        self.header().await?;
        if connection.left.is_cancelled() {
            return Err(Error::unavailable(format_args!("{} did not tell its time", connection.address)));
        }
        // Asking takes a descriptor, which the process may no longer have. An earlier reading is then carried forward.
        let last_time = connection.last_time.lock().clone();
        Ok(last_time.map(|(time, read)| {
            StoreTime::new(
                time.at + (self.runtime.now() - read.end),
                time.resolution + (read.end - read.start),
            )
        }))
    }

    /// Each of these requests sees all that was answered before it was sent, so a lower revision shows a loss.
    async fn on_keys<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        self: &Arc<Self>,
        timeout: Duration,
        right: &str,
        request: impl Fn(KvClient) -> F,
        header: fn(&T) -> Option<&ResponseHeader>,
    ) -> Reply<T> {
        let before = self.history.progress();
        let request = &request;
        let observed = self.call(timeout, |to| async move {
            let reply = request(to.kv()).await?;
            let header = header(&reply).ok_or_else(Failure::garbled)?;
            self.history.observe(before, header.cluster_id(), header.revision());
            Ok(reply)
        });
        observed.await.map_err(|failure| failure.needing(right, &self.layout))
    }
}

/// The header of a transaction of so many reads, and what each has found.
fn found_by(mut reply: TxnResponse, reads: usize) -> Option<(ResponseHeader, Vec<Vec<KeyValue>>)> {
    let found = reply.op_responses().into_iter().map(|part| match part {
        TxnOpResponse::Get(mut read) => Some(read.take_kvs()),
        _ => None,
    });
    let found = found.collect::<Option<Vec<_>>>().filter(|found| found.len() == reads)?;
    Some((reply.take_header()?, found))
}

/// Refuses what no later login could mend.
fn validate(settings: &Settings) -> Result<()> {
    if settings.path.is_some() {
        return Err(Error::misconfigured(
            "an etcd endpoint takes no path; use namespace to keep locks apart",
        ));
    }
    if settings.password.is_some() && settings.username.is_none() {
        return Err(Error::misconfigured("etcd needs both a username and a password, or neither"));
    }
    if settings.endpoints.is_empty() {
        return Err(Error::misconfigured("etcd needs an endpoint"));
    }
    transport::validate(&settings.endpoints, settings.tls.as_ref())
}
