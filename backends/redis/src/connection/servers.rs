//! The servers of one keyspace, and which of them to ask.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Endpoint, Moment, Runtime, Settings};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use redis::Value;
use tokio_util::sync::CancellationToken;

use super::cluster::{Cluster, slot_ranges};
use super::dial::{Dialer, Stream};
use super::listener::Listener;
use super::sentinel::Sentinels;
use super::subscriber::Subscriber;
use super::wire::Connection;
use crate::layout::Layout;
use crate::options::{Options, Topology, database};

/// How often a cluster is asked for its nodes, and how often at most when connections are opened.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
const SURVEY_PAUSE: Duration = Duration::from_secs(1);

/// How long a node of Redlock is left alone after a failed dial. The others go on, so no breaker spares it.
const REST: Duration = Duration::from_millis(50);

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
    /// The configured endpoints, and on a cluster the nodes that it has named.
    known: Mutex<(Vec<Endpoint>, Arc<Endpoints>)>,
    dialer: Dialer,
    is_redlock_node: bool,
    /// When and why such a node's last dial failed.
    failure: Mutex<Option<(Moment, Error)>>,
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
            known: Mutex::new((
                endpoints.clone(),
                Arc::new(Endpoints::new(endpoints.clone(), runtime.clone())),
            )),
            layout: Layout::new(&dialer.settings, options.mode == Topology::Cluster),
            runtime,
            ttl: *ttl,
            request_timeout: *request_timeout,
            min_replicas: options.min_replicas,
            closed,
            dialer,
            is_redlock_node: options.mode == Topology::Redlock,
            failure: Mutex::default(),
        }))
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    pub(super) fn cluster(&self) -> Option<&Cluster> {
        if let Locator::Cluster(cluster) = &self.locator { Some(cluster) } else { None }
    }

    /// The server to ask about a cluster slot, or about no key in particular.
    pub(super) async fn locate(&self, slot: Option<u16>, limit: Duration) -> Result<Target> {
        match &self.locator {
            Locator::Fixed(server) => Ok(server.clone()),
            Locator::Sentinel(sentinels) => sentinels.primary(limit).await.map(Some),
            Locator::Cluster(cluster) => Ok(slot.and_then(|slot| cluster.owner(slot))),
        }
    }

    /// Reports a server that failed, at an address if it got so far. The next request looks for another.
    pub(super) fn leave(&self, target: &Target, address: Option<&Address>) {
        address.inspect(|address| self.known.lock().1.leave(address));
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

    pub(super) async fn connect(
        self: &Arc<Self>,
        target: &Target,
        listener: Option<Arc<dyn Listener>>,
    ) -> Result<Arc<Connection>> {
        let failure = self.failure.lock().clone().filter(|(failed, _)| self.runtime.now() - *failed < REST);
        failure.map_or(Ok(()), |(_, error)| Err(error))?;
        self.log_in(target, listener).await.inspect_err(|error| {
            *self.failure.lock() = self.is_redlock_node.then(|| (self.runtime.now(), error.clone()));
        })
    }

    async fn log_in(
        self: &Arc<Self>,
        target: &Target,
        listener: Option<Arc<dyn Listener>>,
    ) -> Result<Arc<Connection>> {
        let (stream, servers) = (self.open(target).await?, self.clone());
        let server = stream.address.endpoint.clone();
        // What a demoted primary grants, the new one knows nothing of.
        let end =
            async move { servers.closed.run_until_cancelled(servers.replaced(&server)).await.unwrap_or(()) };
        let connection = self
            .runtime
            .timeout(self.request_timeout, Connection::new(stream, &self.runtime, listener, end))
            .await?;
        if matches!(self.locator, Locator::Sentinel(_)) {
            let (role,): (Vec<Value>,) =
                connection.ask(redis::pipe().cmd("ROLE"), self.request_timeout).await?;
            if role.first() != Some(&Value::BulkString(b"master".to_vec())) {
                return Err(Error::unavailable(format_args!("{} is not a primary", connection.server)));
            }
        }
        if self.cluster().is_some() {
            self.survey(&connection, SURVEY_PAUSE).await;
            let (servers, open) = (self.clone(), Arc::downgrade(&connection));
            self.spawn(async move {
                servers.runtime.sleep(SURVEY_INTERVAL).await;
                while let Some(connection) = open.upgrade() {
                    servers.survey(&connection, SURVEY_INTERVAL).await;
                    drop(connection);
                    servers.runtime.sleep(SURVEY_INTERVAL).await;
                }
            });
        }
        Ok(connection)
    }

    /// Learns a cluster's nodes, so that the client outlives those that are configured. A server may refuse to tell.
    async fn survey(&self, connection: &Connection, unless_within: Duration) {
        let Some(cluster) = self.cluster().filter(|it| it.begin_survey(self.runtime.now(), unless_within))
        else {
            return;
        };
        let Ok((slots,)) =
            connection.ask(redis::pipe().cmd("CLUSTER").arg("SLOTS"), self.request_timeout).await
        else {
            return;
        };
        let (ranges, mut nodes) = (slot_ranges(&slots, &connection.server), self.endpoints().to_vec());
        cluster.survey(&ranges);
        for (node, _) in ranges.into_iter().flat_map(|(_, nodes)| nodes) {
            nodes.extend((!nodes.contains(&node)).then_some(node));
        }
        let mut known = self.known.lock();
        if known.0 != nodes {
            *known = (nodes.clone(), Arc::new(Endpoints::new(nodes, self.runtime.clone())));
        }
    }

    /// Rounded up, so that a lease is never shorter than its TTL.
    pub(crate) fn ttl_in_milliseconds(&self) -> u64 {
        self.ttl.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
    }

    /// Those that are configured.
    pub(crate) fn endpoints(&self) -> &[Endpoint] {
        &self.dialer.settings.endpoints
    }

    /// The primary's name, if the endpoints are sentinels.
    pub(crate) fn master_name(&self) -> Option<&str> {
        if let Locator::Sentinel(sentinels) = &self.locator { Some(&sentinels.master_name) } else { None }
    }

    /// A connection to one address of an endpoint, for the caller alone.
    pub(crate) async fn visit(&self, address: &Endpoint) -> Result<Arc<Connection>> {
        let dialer =
            if let Locator::Sentinel(sentinels) = &self.locator { &sentinels.dialer } else { &self.dialer };
        let stream = dialer.open(&Endpoints::new([address.clone()], self.runtime.clone())).await?;
        Connection::new(stream, &self.runtime, None, pending()).await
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
            None => {
                let known = self.known.lock().1.clone();
                self.dialer.open(&known).await
            }
        }
    }
}
