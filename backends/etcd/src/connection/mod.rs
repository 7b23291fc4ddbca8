//! Requests to a cluster, through one member at a time.
//!
//! etcd-client's own balancing ignores health, so each connection leads to one member, and is left for the next
//! member as soon as a request on it fails.

mod attempts;
mod dial;
mod lease_rpc;
mod session;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, GetResponse, Txn, TxnResponse};
use leasehold_core::backend::{Endpoint, Runtime, Settings};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, SetOnce};

use self::attempts::Attempts;
use self::dial::Route;
pub(crate) use self::session::Session;
pub(crate) use self::watch::Watch;
use crate::error::{Cause, Failure, Reply};

/// The configured members, and the connection in use.
pub(crate) struct Cluster {
    members: Vec<Arc<Member>>,
    current: Mutex<Arc<Connection>>,
    runtime: Runtime,
    /// The configured limit of one request.
    pub timeout: Duration,
}

struct Member {
    route: Arc<Route>,
    attempts: Attempts,
}

/// One stay with one member. It connects on first use.
struct Connection {
    index: usize,
    member: Arc<Member>,
    session: OnceCell<Arc<Session>>,
    /// Why it was left. That ends its requests, which would otherwise each find out in turn.
    left: SetOnce<Failure>,
}

impl Connection {
    fn new(index: usize, member: &Arc<Member>) -> Arc<Self> {
        Arc::new(Self { index, member: member.clone(), session: OnceCell::new(), left: SetOnce::new() })
    }

    async fn within<T>(&self, timeout: Duration, request: impl Future<Output = Reply<T>>) -> Reply<T> {
        let at_member = |failure: Failure| {
            let Route { address, is_secure, .. } = &*self.member.route;
            if *is_secure { failure.over_tls() } else { failure }.at(address)
        };
        tokio::select! {
            biased;
            failure = self.left.wait() => Err(failure.clone()),
            reply = request => reply.map_err(at_member),
            () = tokio::time::sleep(timeout) => Err(at_member(Failure::no_answer(timeout))),
        }
    }

    async fn session(&self, timeout: Duration) -> Reply<&Arc<Session>> {
        if let Some(session) = self.session.get() {
            return Ok(session);
        }
        let open = || self.member.attempts.open(&self.member.route);
        self.within(timeout, self.session.get_or_try_init(open)).await
    }

    /// Sends a request, and once more after a new login if its token was refused.
    async fn send<T, F>(&self, timeout: Duration, request: impl Fn(Arc<Session>) -> F) -> Reply<T>
    where
        F: Future<Output = Reply<T>>,
    {
        let session = self.session(timeout).await?;
        let login = session.logins();
        match self.within(timeout, request(session.clone())).await {
            Err(failure) if failure.cause == Cause::Token => {
                self.within(timeout, Box::pin(session.log_in(login))).await?;
                self.within(timeout, request(session.clone())).await
            }
            reply => reply,
        }
    }
}

impl Cluster {
    pub fn new(settings: &Settings, runtime: Runtime) -> Result<Self> {
        let member = |route| Arc::new(Member { route, attempts: Attempts::default() });
        let members: Vec<_> = dial::routes(settings)?.into_iter().map(member).collect();
        let first = members.first().ok_or_else(|| Error::misconfigured("etcd needs an endpoint"))?;
        let current = Mutex::new(Connection::new(0, first));
        Ok(Self { members, current, runtime, timeout: settings.request_timeout })
    }

    /// Makes a request through the current member. One that fails may have been applied.
    pub async fn call<T, F>(&self, timeout: Duration, request: impl Fn(Arc<Session>) -> F) -> Reply<T>
    where
        F: Future<Output = Reply<T>>,
    {
        let connection = self.connect(timeout).await?;
        connection.send(timeout, request).await.inspect_err(|failure| self.leave(&connection, failure))
    }

    /// Passes over members that refuse to connect, within one `timeout` for all of them.
    async fn connect(&self, timeout: Duration) -> Reply<Arc<Connection>> {
        let end = self.runtime.now() + timeout;
        let (mut patience, mut untried) = (timeout, self.members.len());
        loop {
            let connection = self.current.lock().clone();
            let Err(failure) = connection.session(patience).await else { return Ok(connection) };
            self.leave(&connection, &failure);
            (patience, untried) = (end - self.runtime.now(), untried - 1);
            // A member that is given too little time would be left through no fault of its own.
            if !failure.blames_member() || untried == 0 || patience < timeout / 2 {
                return Err(failure);
            }
        }
    }

    fn leave(&self, connection: &Connection, failure: &Failure) {
        if !failure.blames_member() {
            return;
        }
        let mut current = self.current.lock();
        let next = self.members.iter().enumerate().cycle().nth(connection.index + 1);
        if let Some((index, member)) = next
            && connection.left.set(failure.clone()).is_ok()
        {
            tracing::debug!(target: "leasehold", ?failure, next = %member.route.address, "leaving an etcd member");
            *current = Connection::new(index, member);
            if let Some(session) = connection.session.get() {
                session.end_watches();
            }
        }
    }

    pub fn disconnect(&self) {
        let current = self.current.lock().clone();
        self.leave(&current, &Failure::member("the client was closed"));
    }

    /// Asks every member at once, each on a connection of its own.
    pub async fn ask_each<T, F>(&self, request: impl Fn(Arc<Session>) -> F) -> Vec<(&Endpoint, Reply<T>)>
    where
        F: Future<Output = Reply<T>>,
    {
        let request = &request;
        let asks = self.members.iter().enumerate().map(|(index, member)| async move {
            (&member.route.address, Connection::new(index, member).send(self.timeout, request).await)
        });
        futures_util::future::join_all(asks).await
    }

    /// A linearizable read.
    pub async fn get(&self, timeout: Duration, key: &[u8], options: GetOptions) -> Reply<GetResponse> {
        let options = &options;
        self.call(timeout, |session| async move { Ok(session.kv().get(key, Some(options.clone())).await?) })
            .await
    }

    /// Returns whether the key existed. Unlike a txn, this works when the database is full.
    pub async fn delete(&self, timeout: Duration, key: &[u8]) -> Reply<bool> {
        self.call(timeout, |session| async move { Ok(session.kv().delete(key, None).await?.deleted() > 0) })
            .await
    }

    pub async fn txn(&self, timeout: Duration, txn: &Txn) -> Reply<TxnResponse> {
        self.call(timeout, |session| async move { Ok(session.kv().txn(txn.clone()).await?) }).await
    }
}
