//! An open connection to one member, and its login.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use etcd_client::{Channel, Client, GetOptions, KvClient, ResponseHeader, WatchOptions};
use http::HeaderValue;
use http::uri::PathAndQuery;
use leasehold_core::Error;
use leasehold_core::backend::kit::Address;
use leasehold_core::backend::{Credentials, Settings};
use parking_lot::Mutex;
use prost::Message;
use prost::bytes::Bytes;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::dial::transport;
use super::watch::{Watch, WatchStream};
use crate::error::{Cause, Failure, Reply};
use crate::layout::Layout;

/// A lease's keys or a queue come in one reply, which outgrows gRPC's default limit of 4 MB.
const ANY_SIZE: usize = usize::MAX;

/// The calls that one member serves.
pub(crate) struct Connection {
    pub address: Address,
    pub client: Client,
    /// The Raft term that the member last told of.
    pub term: AtomicU64,
    /// Whether the server may check a user's rights on each key, as it does for all but root.
    pub has_limited_user: bool,
    /// When the member last answered.
    pub(super) heard: Mutex<Instant>,
    /// Ends its requests and watches, which would otherwise each find out in turn that it is of no use.
    pub(super) left: CancellationToken,
    settings: Arc<Settings>,
    pub(super) channel: Channel,
    token: Arc<Mutex<Option<HeaderValue>>>,
    last_login: tokio::sync::Mutex<Instant>,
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
    /// The whole seconds that are left.
    #[prost(int64, tag = "3")]
    pub seconds: i64,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub keys: Vec<Bytes>,
}

impl Connection {
    pub(super) async fn open(
        address: Address,
        settings: Arc<Settings>,
        layout: &Layout,
        left: CancellationToken,
    ) -> Reply<Arc<Self>> {
        let credentials = settings.credentials().await.map_err(Failure::unsent)?;
        // The first certificates were usable, so these may be half-way through a rotation.
        let transport = transport(&address.endpoint, address.socket, credentials.tls.as_ref());
        let transport =
            transport.map_err(Failure::member)?.connect().await.map_err(etcd_client::Error::from)?;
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
            last_login: Instant::now().into(),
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
        Ok(Arc::new(connection))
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
        if *last_login <= sent {
            self.log_in(self.settings.credentials().await.map_err(Failure::unsent)?).await?;
            *last_login = Instant::now();
        }
        Ok(())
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
            () = self.left.cancelled() => Err(Failure::member("the connection was given up")),
            () = sleep(timeout) => Err(Failure::no_answer(timeout)),
        };
        reply.inspect(|_| *self.heard.lock() = Instant::now()).map_err(|failure| failure.at(&self.address))
    }

    pub fn kv(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(ANY_SIZE)
    }

    /// A lease as the leader sees it. Writes that another member has answered may be missing from its keys.
    pub async fn list_lease(&self, id: i64, keys: bool) -> Reply<LeaseListing> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(ANY_SIZE);
        grpc.ready().await.map_err(Failure::member)?;
        let path = PathAndQuery::from_static("/etcdserverpb.Lease/LeaseTimeToLive");
        let question = tonic::Request::new(LeaseQuestion { id, keys });
        Ok(grpc.unary(question, path, ProstCodec::default()).await?.into_inner())
    }

    /// Restarts a lease's TTL.
    pub async fn keep_alive(&self, id: i64) -> Reply<()> {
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
