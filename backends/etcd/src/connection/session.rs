//! An open connection to one member, and its login.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use etcd_client::{Channel, Client, ConnectOptions, KvClient, StatusResponse, WatchOptions};
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tonic::client::Grpc;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::dial::Route;
use super::watch::{Watch, WatchStream};
use crate::error::{Cause, Failure, Reply};

/// A lease's keys or a queue come in one reply, which outgrows gRPC's default limit of 4 MB.
const ANY_SIZE: usize = usize::MAX;

/// The calls that one member serves.
pub(crate) struct Session {
    route: Arc<Route>,
    /// Sends the token with every request.
    channel: Channel,
    client: Client,
    /// Logs in without a token: etcd refuses a login that carries an expired one.
    anonymous: Client,
    token: Arc<Mutex<Option<HeaderValue>>>,
    logins: AtomicU64,
    logging_in: tokio::sync::Mutex<()>,
    /// The stream for new watches, and the login whose token it was opened with.
    watches: Mutex<Option<(WatchStream, u64)>>,
    left: Arc<SetOnce<()>>,
}

impl Session {
    pub(super) async fn open(route: Arc<Route>) -> Reply<Arc<Self>> {
        let transport = route.transport.connect().await?;
        let token = Arc::new(Mutex::new(None::<HeaderValue>));
        let current = token.clone();
        let add_headers = move |mut request: http::Request<_>| {
            // A member that is cut off from the leader then refuses calls and ends watches, and is left.
            request.headers_mut().insert("hasleader", HeaderValue::from_static("true"));
            if let Some(token) = current.lock().clone() {
                request.headers_mut().insert("token", token);
            }
            request
        };
        let transport = Channel::Tonic(transport);
        let channel = Channel::Custom(BoxCloneSyncService::new(transport.clone().map_request(add_headers)));
        let with_leader = ConnectOptions::new().with_require_leader(true);
        let session = Self {
            client: Client::from_channel(channel.clone(), None).await?,
            anonymous: Client::from_channel(transport, Some(with_leader)).await?,
            route,
            channel,
            token,
            logins: AtomicU64::new(0),
            logging_in: tokio::sync::Mutex::new(()),
            watches: Mutex::new(None),
            left: Arc::default(),
        };
        session.log_in(0).await?;
        Ok(Arc::new(session))
    }

    /// Counts the logins so far.
    pub(super) fn logins(&self) -> u64 {
        self.logins.load(Ordering::Relaxed)
    }

    /// Gets a new token, unless another request has done so since there had been `seen` logins.
    pub(super) async fn log_in(&self, seen: u64) -> Reply<()> {
        let Some((username, password)) = &self.route.login else { return Ok(()) };
        let _turn = self.logging_in.lock().await;
        if self.logins() != seen {
            return Ok(());
        }
        let mut auth = self.anonymous.auth_client();
        let reply = auth.authenticate(username.clone(), password.expose().into()).await;
        *self.token.lock() = match reply.map_err(Failure::from) {
            Ok(reply) => {
                let token = HeaderValue::from_str(reply.token());
                let mut token = token.map_err(|_| Failure::member("the login gave an unusable token"))?;
                token.set_sensitive(true);
                Some(token)
            }
            // So that clients can be given credentials before the cluster begins to demand them.
            Err(failure) if failure.cause == Cause::AuthDisabled => None,
            Err(failure) => return Err(failure),
        };
        self.logins.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    pub fn kv(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(ANY_SIZE)
    }

    pub(super) fn grpc(&self) -> Grpc<Channel> {
        Grpc::new(self.channel.clone()).max_decoding_message_size(ANY_SIZE)
    }

    /// Returns the new lease's id, and the seconds granted.
    pub async fn grant(&self, seconds: i64) -> Reply<(i64, i64)> {
        let reply = self.client.lease_client().grant(seconds, None).await?;
        Ok((reply.id(), reply.ttl()))
    }

    pub async fn revoke(&self, lease: i64) -> Reply<()> {
        match self.client.lease_client().revoke(lease).await.map_err(Failure::from) {
            Err(failure) if failure.cause != Cause::LeaseGone => Err(failure),
            _ => Ok(()),
        }
    }

    pub async fn status(&self) -> Reply<StatusResponse> {
        Ok(self.client.maintenance_client().status().await?)
    }

    pub(super) fn end_watches(&self) {
        let _ = self.left.set(());
    }

    /// Returns once the member reports every later change.
    pub async fn watch(&self, key: &[u8], options: WatchOptions) -> Reply<Watch> {
        let started = {
            let (mut shared, login) = (self.watches.lock(), self.logins());
            let usable = shared.take().filter(|(stream, opened)| stream.is_open() && *opened == login);
            let stream = usable.unwrap_or_else(|| {
                let client = self.client.watch_client().max_decoding_message_size(ANY_SIZE);
                (WatchStream::open(client, self.left.clone()), login)
            });
            shared.insert(stream).0.start(key, options)
        };
        started.confirmed().await
    }
}
