//! An open connection to one member, and its login.

use std::ops::Range;
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use etcd_client::{Channel, Client, GetOptions, KvClient, ResponseHeader, WatchOptions};
use http::HeaderValue;
use http::uri::PathAndQuery;
use leasehold_core::Error;
use leasehold_core::backend::kit::Address;
use leasehold_core::backend::{Credentials, Moment, Settings, StoreTime};
use parking_lot::Mutex;
use prost::Message;
use prost::bytes::Bytes;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::transport;
use super::watch::{Watch, WatchStream};
use crate::error::{Cause, Failure, Reply};
use crate::layout::Layout;

/// A lease's keys or a queue come in one reply, which outgrows gRPC's default limit of 4 MB.
const ANY_SIZE: usize = usize::MAX;

/// How long a connection may be silent. Balancers and firewalls forget idle ones without a word, and etcd objects to
/// HTTP/2 pings on them.
const QUIET: Duration = Duration::from_secs(2);

/// The longest that a connection's first keepalive may lag behind another call before it counts as dropped.
const KEEPALIVE_LAG: Duration = Duration::from_secs(1);

/// The calls that one member serves.
pub(crate) struct Connection {
    pub address: Address,
    pub client: Client,
    /// The Raft term that the member last told of.
    pub term: AtomicU64,
    /// Whether the server may check a user's rights on each key, as it does for all but root.
    pub has_limited_user: bool,
    /// Cancelled when the connection breaks or is given up. That ends its requests and watches, which would otherwise
    /// each find out in turn.
    pub(super) left: CancellationToken,
    /// Set once a task awaits [`until_broken`](Self::until_broken).
    pub(super) is_watched: AtomicBool,
    /// The time that the member last told, and when it was asked.
    pub(super) last_time: Mutex<Option<(StoreTime, Range<Moment>)>>,
    /// When the member last answered.
    heard: Mutex<Instant>,
    /// Whether keepalives get through, once that is known.
    passes_keepalives: OnceLock<bool>,
    settings: Arc<Settings>,
    pub(super) channel: Channel,
    token: Arc<Mutex<Option<HeaderValue>>>,
    /// When the last login ended, and what it was made with.
    last_login: tokio::sync::Mutex<(Instant, Credentials)>,
    watches: Mutex<Option<WatchStream>>,
}

/// `LeaseTimeToLiveRequest`.
#[derive(Message)]
struct LeaseQuestion {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(bool, tag = "2")]
    keys: bool,
}

/// `LeaseTimeToLiveResponse`, which etcd-client cannot read above 4 MB.
#[derive(Message)]
pub(crate) struct LeaseListing {
    /// The whole seconds that are left, or -1 if the lease is gone.
    #[prost(int64, tag = "3")]
    pub seconds: i64,
    /// The TTL that it was granted with.
    #[prost(int64, tag = "4")]
    pub granted: i64,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub keys: Vec<Bytes>,
}

impl Connection {
    pub(super) async fn open(
        address: Address,
        settings: Arc<Settings>,
        layout: &Layout,
        left: CancellationToken,
    ) -> Reply<Self> {
        let credentials = settings.credentials().await.map_err(Failure::unsent)?;
        let transport = transport::open(&address, credentials.tls.as_ref(), left.clone()).await?;
        let token = Arc::new(Mutex::new(None::<HeaderValue>));
        let current = token.clone();
        let add_headers = move |mut request: http::Request<_>| {
            // A member that is cut off from the leader then refuses calls and ends watches, and is left.
            request.headers_mut().insert("hasleader", HeaderValue::from_static("true"));
            // etcd refuses a login that carries an expired token.
            if let Some(token) =
                current.lock().clone().filter(|_| !request.uri().path().ends_with("/Authenticate"))
            {
                request.headers_mut().insert("token", token);
            }
            request
        };
        let channel =
            Channel::Custom(BoxCloneSyncService::new(Channel::Tonic(transport).map_request(add_headers)));
        let has_certificate = credentials.tls.as_ref().is_some_and(|tls| tls.identity.is_some());
        let mut connection = Self {
            has_limited_user: credentials.username.as_ref().map_or(has_certificate, |user| user != "root"),
            heard: Instant::now().into(),
            client: Client::from_channel(channel.clone(), None).await?,
            term: AtomicU64::new(0),
            last_login: (Instant::now(), credentials.clone()).into(),
            is_watched: AtomicBool::new(false),
            last_time: Mutex::new(None),
            passes_keepalives: OnceLock::new(),
            watches: Mutex::new(None),
            address,
            left,
            settings,
            channel,
            token,
        };
        // Only an answer shows that the member is there, and has a leader.
        let header = match connection.log_in(credentials).await? {
            None => connection
                .kv()
                .get(layout.record(), Some(GetOptions::new().with_count_only()))
                .await?
                .take_header(),
            header => header,
        };
        connection.term = header.ok_or_else(Failure::garbled)?.raft_term().into();
        Ok(connection)
    }

    /// Returns the reply's header, if a login was needed.
    async fn log_in(&self, credentials: Credentials) -> Reply<Option<ResponseHeader>> {
        let reply = match (credentials.username, credentials.password) {
            (Some(user), Some(password)) => {
                self.client.auth_client().authenticate(user, password.expose().into()).await
            }
            (None, None) => return Ok(None),
            _ => {
                return Err(Failure::unsent(Error::misconfigured(
                    "etcd needs both a username and a password",
                )));
            }
        };
        let (token, header) = match reply.map_err(Failure::from) {
            Ok(mut reply) => {
                let mut token = HeaderValue::from_str(reply.token()).map_err(|_| Failure::garbled())?;
                token.set_sensitive(true);
                (Some(token), reply.take_header())
            }
            // So that clients can be given credentials before the cluster begins to demand them.
            Err(failure) if failure.cause == Cause::AuthDisabled => (None, None),
            Err(failure) => return Err(failure),
        };
        *self.token.lock() = token;
        // A stream keeps the token that it was opened with.
        *self.watches.lock() = None;
        Ok(header)
    }

    /// Gets a new token, unless another request has done so since this one was `sent`.
    async fn log_in_again(&self, sent: Instant) -> Reply<()> {
        let mut last_login = self.last_login.lock().await;
        let (time, earlier) = &*last_login;
        if *time <= sent {
            // Keeping a lock must need nothing that its grant did not, such as a descriptor to read a password with.
            let credentials = self.settings.credentials().await.unwrap_or_else(|error| {
                tracing::warn!(target: "leasehold", %error, "logging in to etcd with the earlier credentials");
                earlier.clone()
            });
            self.log_in(credentials.clone()).await?;
            *last_login = (Instant::now(), credentials);
        }
        Ok(())
    }

    /// Returns once the connection is of no more use. Until then it keeps it from falling idle, by reads of `key`.
    pub(super) async fn until_broken(self: &Arc<Self>, key: &str, timeout: Duration) {
        let count = &GetOptions::new().with_count_only();
        let probe = |to: Arc<Self>| async move { Ok(to.kv().get(key, Some(count.clone())).await?) };
        loop {
            let heard = *self.heard.lock();
            if self.left.run_until_cancelled(sleep_until(heard + QUIET)).await.is_none() {
                return;
            }
            if *self.heard.lock() != heard {
                continue;
            }
            if self.send(timeout, probe).await.is_err_and(|failure| failure.cause == Cause::Member) {
                return;
            }
            *self.heard.lock() = Instant::now();
        }
    }

    /// Sends a request, and once more after a new login if its token was refused.
    pub async fn send<T, F: Future<Output = Reply<T>>>(
        self: &Arc<Self>,
        timeout: Duration,
        request: impl Fn(Arc<Self>) -> F,
    ) -> Reply<T> {
        let sent = Instant::now();
        match self.within(timeout, request(self.clone())).await {
            Err(failure) if failure.cause == Cause::Token => {
                self.within(timeout, Box::pin(self.log_in_again(sent))).await?;
                self.within(timeout, request(self.clone())).await
            }
            reply => reply,
        }
    }

    async fn within<T>(&self, timeout: Duration, request: impl Future<Output = Reply<T>>) -> Reply<T> {
        let reply = tokio::select! {
            biased;
            reply = request => reply,
            () = self.left.cancelled() => Err(Failure::member("the connection has closed")),
            () = sleep(timeout) => Err(Failure::no_answer(timeout)),
        };
        reply.inspect(|_| *self.heard.lock() = Instant::now()).map_err(|failure| failure.at(&self.address))
    }

    pub fn kv(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(ANY_SIZE)
    }

    pub(super) async fn list_lease(&self, id: i64, keys: bool) -> Reply<LeaseListing> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(ANY_SIZE);
        grpc.ready().await.map_err(Failure::member)?;
        let path = PathAndQuery::from_static("/etcdserverpb.Lease/LeaseTimeToLive");
        let question = tonic::Request::new(LeaseQuestion { id, keys });
        Ok(grpc.unary(question, path, ProstCodec::default()).await?.into_inner())
    }

    /// Restarts a lease's TTL, or fails as [`Cause::LeaseOutdated`] if no keepalive gets through here.
    ///
    /// grpc-proxy sends keepalives on without the client's login. Servers from 3.5.28 refuse those, and the proxy then
    /// does not answer. Claims are kept all the same, by taking them to a new lease at each renewal.
    pub async fn keep_alive(&self, id: i64, timeout: Duration) -> Reply<()> {
        let dropped = || Failure::new(Cause::LeaseOutdated, "keepalives get no answer here");
        let has_login = self.token.lock().is_some();
        match self.passes_keepalives.get() {
            Some(false) => return Err(dropped()),
            None if has_login => {}
            _ => return self.send_keepalive(id).await,
        }
        let overtaken = async {
            self.list_lease(id, false).await?;
            sleep(KEEPALIVE_LAG.min(timeout / 2)).await;
            Reply::Ok(())
        };
        tokio::select! {
            biased;
            kept = self.send_keepalive(id) => {
                kept?;
                let _ = self.passes_keepalives.set(true);
                Ok(())
            }
            Ok(()) = overtaken => {
                if self.passes_keepalives.set(false).is_ok() {
                    tracing::info!(target: "leasehold", member = %self.address, "keepalives get no answer, as behind grpc-proxy with a login; renewing by new leases");
                }
                Err(dropped())
            }
        }
    }

    async fn send_keepalive(&self, id: i64) -> Reply<()> {
        // Its stream stays open both ways until the answer, without which grpc-proxy gives none.
        let (_, mut replies) = self.client.lease_client().keep_alive(id).await?;
        // The server counts a stream that is cut short as a failed call.
        tokio::spawn(self.left.clone().run_until_cancelled_owned(async move { replies.message().await }));
        Ok(())
    }

    pub(super) async fn watch(&self, key: &[u8], options: WatchOptions) -> Reply<Watch> {
        let started = {
            let mut stream = self.watches.lock();
            stream.take_if(|stream| !stream.is_open());
            let client = || self.client.watch_client().max_decoding_message_size(ANY_SIZE);
            stream.get_or_insert_with(|| WatchStream::open(client(), self.left.clone())).start(key, options)
        };
        started.confirmed().await
    }
}
