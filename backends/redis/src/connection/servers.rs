//! The servers of one keyspace, and which of them to ask.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Endpoint, Runtime, Settings};
use leasehold_core::{Error, Result};
use redis::Value;
use tokio_util::sync::CancellationToken;

use super::cluster::Cluster;
use super::dial::{Dialer, Stream};
use super::sentinel::Sentinels;
use super::subscriber::Subscriber;
use super::wire::Connection;
use crate::layout::{Layout, Shard};
use crate::options::{Options, Topology, database};

/// A server, or `None` for whichever node of a cluster answers.
pub(super) type Target = Option<Arc<Endpoint>>;

#[derive(Debug)]
enum Locator {
    Fixed(Target),
    Sentinel(Arc<Sentinels>),
    Cluster(Cluster),
}

#[derive(Debug)]
pub(crate) struct Servers {
    locator: Locator,
    configured: Endpoints,
    dialer: Dialer,
    pub(crate) layout: Layout,
    pub(crate) runtime: Runtime,
    pub(crate) ttl: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) min_replicas: u32,
    /// Ends every task and connection.
    pub(crate) closed: CancellationToken,
}

impl Servers {
    /// Fails if the database or the certificates cannot be used.
    pub(crate) fn new(settings: Settings, options: &Options, runtime: Runtime) -> Result<Arc<Self>> {
        #[cfg(feature = "tls")]
        settings.tls.as_ref().map(super::tls::config).transpose()?;
        let closed = CancellationToken::new();
        let dialer =
            Dialer { database: database(&settings)?, settings, login: None, runtime: runtime.clone() };
        let Settings { endpoints, ttl, request_timeout, .. } = &dialer.settings;
        let locator = match options.mode {
            Topology::Standalone | Topology::Redlock => {
                Locator::Fixed(endpoints.first().cloned().map(Arc::new))
            }
            Topology::Sentinel => Locator::Sentinel(Sentinels::new(options, &dialer, closed.clone())),
            Topology::Cluster => Locator::Cluster(Cluster::default()),
        };
        Ok(Arc::new(Self {
            locator,
            configured: Endpoints::new(endpoints.clone(), runtime.clone()),
            layout: Layout::new(&dialer.settings, options.mode == Topology::Cluster),
            runtime,
            ttl: *ttl,
            request_timeout: *request_timeout,
            min_replicas: options.min_replicas,
            closed,
            dialer,
        }))
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    pub(super) fn cluster(&self) -> Option<&Cluster> {
        if let Locator::Cluster(cluster) = &self.locator { Some(cluster) } else { None }
    }

    /// The server to ask about a shard, or about no key in particular.
    pub(super) async fn locate(&self, shard: Option<Shard>, limit: Duration) -> Result<Target> {
        match &self.locator {
            Locator::Fixed(server) => Ok(server.clone()),
            Locator::Sentinel(sentinels) => sentinels.primary(limit).await.map(Some),
            Locator::Cluster(cluster) => Ok(shard.and_then(|shard| cluster.owner(shard))),
        }
    }

    /// Reports a server that failed, at an address if it got so far. The next request looks for another.
    pub(super) fn leave(&self, target: &Target, address: Option<&Address>) {
        address.inspect(|address| self.configured.leave(address));
        match (&self.locator, target) {
            (Locator::Sentinel(sentinels), _) => sentinels.doubt(),
            (Locator::Cluster(cluster), Some(node)) => cluster.leave(node),
            _ => {}
        }
    }

    /// Resolves once it is known that another server has taken this one's place.
    pub(super) async fn replaced(&self, server: &Endpoint) {
        match &self.locator {
            Locator::Sentinel(sentinels) => sentinels.replaced(server).await,
            _ => pending().await,
        }
    }

    pub(super) async fn connect(self: &Arc<Self>, target: &Target) -> Result<Arc<Connection>> {
        let (stream, servers) = (self.open(target).await?, self.clone());
        let server = stream.address.endpoint.clone();
        // What a demoted primary grants, the new one knows nothing of.
        let end =
            async move { servers.closed.run_until_cancelled(servers.replaced(&server)).await.unwrap_or(()) };
        let connection = Connection::new(stream, &self.runtime, end).await?;
        if matches!(self.locator, Locator::Sentinel(_)) {
            let (role,): (Vec<Value>,) =
                connection.ask(redis::pipe().cmd("ROLE"), self.request_timeout).await?;
            if role.first() != Some(&Value::BulkString(b"master".to_vec())) {
                return Err(Error::unavailable(format_args!("{} is not a primary", connection.server)));
            }
        }
        Ok(connection)
    }

    /// Subscribes to this client's wake-ups.
    pub(super) async fn subscribe(&self, target: &Target) -> Result<Subscriber> {
        Subscriber::new(self.open(target).await?, &self.dialer, &self.layout.channel()).await
    }

    /// Whether this client could be woken through a server.
    pub(crate) async fn try_subscribing(&self, server: &Arc<Endpoint>) -> Result<()> {
        self.subscribe(&Some(server.clone())).await.map(drop)
    }

    async fn open(&self, target: &Target) -> Result<Stream> {
        match target.as_deref().filter(|_| !matches!(self.locator, Locator::Fixed(_))) {
            Some(announced) => {
                self.dialer.open(&Endpoints::new([announced.clone()], self.runtime.clone())).await
            }
            None => self.dialer.open(&self.configured).await,
        }
    }
}
