//! The servers of one keyspace, and which of them to ask.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{AfterDataLoss, Endpoint, Moment, Runtime, Settings, Signals};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use redis::Value;
use tokio_util::sync::CancellationToken;

use super::cluster::{Cluster, slot_ranges};
use super::dial::{Dialer, Login, Stream};
use super::membership::Membership;
use super::sentinel::Sentinels;
use super::subscriber::Subscriber;
use super::wire::{Connection, Observers};
use crate::layout::Layout;
use crate::options::{Options, Topology, database};

/// How often a cluster is asked for its nodes, and how often at most when connections are opened.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
const SURVEY_PAUSE: Duration = Duration::from_secs(1);

/// A server, or `None` for whichever node of a cluster answers.
pub(super) type Target = Option<Arc<Endpoint>>;

#[derive(Debug)]
enum Locator {
    Fixed(Target),
    Sentinel(Arc<Sentinels>),
    Cluster(Cluster),
}

/// The configured endpoints, and on a cluster the nodes that it has named.
#[derive(Debug)]
struct Known {
    nodes: Vec<Endpoint>,
    addresses: Arc<Endpoints>,
}

impl Known {
    fn new(nodes: Vec<Endpoint>, runtime: &Runtime) -> Self {
        Self { addresses: Arc::new(Endpoints::new(nodes.clone(), runtime.clone())), nodes }
    }
}

#[derive(Debug)]
pub(crate) struct Servers {
    locator: Locator,
    known: Mutex<Known>,
    dialer: Dialer,
    is_redlock_node: bool,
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
        settings.tls.as_ref().map(leasehold_core::backend::kit::tls::client_config).transpose()?;
        let closed = CancellationToken::new();
        let dialer = Dialer {
            database: database(&settings)?,
            settings,
            login: Login::Store,
            runtime: runtime.clone(),
        };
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
            known: Mutex::new(Known::new(endpoints.clone(), &runtime)),
            layout: Layout::new(&dialer.settings, options.mode == Topology::Cluster),
            runtime,
            ttl: *ttl,
            request_timeout: *request_timeout,
            min_replicas: options.min_replicas,
            closed,
            dialer,
            is_redlock_node: options.mode == Topology::Redlock,
        }))
    }

    pub(crate) fn signals(&self) -> &Signals {
        &self.dialer.settings.signals
    }

    /// Whether the client would rather grant nothing than grant a lock twice.
    pub(crate) fn prevents_loss(&self) -> bool {
        self.dialer.settings.after_data_loss != AfterDataLoss::Grant
    }

    /// The sentinels, if a lease counts only while a majority of them names its server.
    pub(super) fn voting_sentinels(&self) -> Option<&Sentinels> {
        match &self.locator {
            Locator::Sentinel(sentinels) if self.prevents_loss() => Some(sentinels),
            _ => None,
        }
    }

    /// Starts a task that ends when the backend is closed.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    pub(super) fn cluster(&self) -> Option<&Cluster> {
        if let Locator::Cluster(cluster) = &self.locator { Some(cluster) } else { None }
    }

    /// The server to ask about a cluster slot, or about no key in particular.
    pub(super) async fn locate(&self, slot: Option<u16>, deadline: Moment) -> Result<Target> {
        match &self.locator {
            Locator::Fixed(server) => Ok(server.clone()),
            Locator::Sentinel(sentinels) => sentinels.primary(deadline - self.runtime.now()).await.map(Some),
            Locator::Cluster(cluster) => Ok(slot.and_then(|slot| cluster.owner(slot))),
        }
    }

    /// Reports an address that failed. It is tried last from now on.
    pub(super) fn leave_address(&self, address: &Address) {
        self.known.lock().addresses.leave(address);
    }

    /// Reports a server that failed. The next request looks for another.
    pub(super) fn leave(&self, target: &Target) {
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

    /// Opens a connection. One that serves claims is examined before any request is sent on it.
    pub(super) async fn connect(
        self: &Arc<Self>,
        target: &Target,
        observers: Observers,
    ) -> Result<Arc<Connection>> {
        let stream = self.open(target).await?;
        let serves_claims = observers.signals.is_some();
        let servers = self.clone();
        let server = stream.address.endpoint.clone();
        // What a demoted primary grants, the new one knows nothing of.
        let end = async move {
            servers.closed.run_until_cancelled(servers.replaced(&server)).await;
        };
        let connection = Connection::new(stream, &self.runtime, observers, end);
        let connection = self.runtime.timeout(self.request_timeout, connection).await?;
        if serves_claims {
            self.examine(&connection).await?;
        }
        if matches!(self.locator, Locator::Sentinel(_)) {
            let (role,): (Vec<Value>,) =
                connection.ask(redis::pipe().cmd("ROLE"), self.request_timeout).await?;
            if role.first() != Some(&Value::BulkString(b"master".to_vec())) {
                return Err(Error::unavailable(format_args!("{} is not a primary", connection.server)));
            }
        }
        if self.cluster().is_some() {
            self.survey(&connection, SURVEY_PAUSE).await;
            let servers = self.clone();
            let open = Arc::downgrade(&connection);
            self.spawn(async move {
                servers.runtime.sleep(SURVEY_INTERVAL).await;
                while let Some(connection) = open.upgrade().filter(|it| it.is_open()) {
                    servers.survey(&connection, SURVEY_INTERVAL).await;
                    drop(connection);
                    servers.runtime.sleep(SURVEY_INTERVAL).await;
                }
            });
        }
        Ok(connection)
    }

    /// Reads a server's facts anew, and tells them to a node of Redlock. Any other server counts as a founder.
    pub(crate) async fn examine(&self, connection: &Connection) -> Result<Membership> {
        connection.read_facts(self.request_timeout).await?;
        if !self.is_redlock_node {
            return Ok(Membership::Founder);
        }
        Membership::update(connection, self.layout.record(0), self.runtime.now(), self.request_timeout).await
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
        let ranges = slot_ranges(&slots, &connection.server);
        // A node that has left the cluster knows of no slot.
        if ranges.is_empty() {
            return;
        }
        cluster.survey(&ranges);
        let mut nodes = self.endpoints().to_vec();
        for (node, _) in ranges.into_iter().flat_map(|(_, nodes)| nodes) {
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        }
        let mut known = self.known.lock();
        if known.nodes != nodes {
            *known = Known::new(nodes, &self.runtime);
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
        Connection::new(stream, &self.runtime, Observers::default(), pending()).await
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
                let known = self.known.lock().addresses.clone();
                self.dialer.open(&known).await
            }
        }
    }
}
