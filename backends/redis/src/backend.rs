//! The [`LockBackend`] of Redis.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{
    Claim, ClaimId, Diagnosis, LockBackend, Page, Placement, Record, Remains, Runtime, Scan, Schedule,
    Settings, async_trait,
};
use leasehold_core::{Consistency, Guarantees, Result};

use crate::connection::{Cluster, Dialer, Keyspace, Locator, Sentinels};
use crate::layout::Layout;
use crate::options::database;
use crate::queue::Queues;
use crate::redlock::Redlock;
use crate::{RedisOptions, Topology, diagnose, inspect, record};

/// One client's connection to one namespace on Redis.
#[derive(Debug)]
pub struct RedisBackend(Protocol);

#[derive(Debug)]
enum Protocol {
    Queues(Queues),
    Redlock(Redlock),
}

/// Calls the method that both protocols have by this name.
macro_rules! either {
    ($backend:ident.$($call:tt)+) => {
        match &$backend.0 {
            Protocol::Queues(queues) => queues.$($call)+.await,
            Protocol::Redlock(redlock) => Box::pin(redlock.$($call)+).await,
        }
    };
}

impl RedisBackend {
    /// Checks the settings. Connections are made when they are first needed.
    ///
    /// Fails as misconfigured if the settings contradict each other, or the certificates cannot be used.
    pub fn new(settings: Settings, options: RedisOptions, runtime: Runtime) -> Result<Self> {
        options.check(&settings)?;
        let dialer = Dialer {
            username: settings.username.clone(),
            password: settings.password.clone(),
            database: database(&settings)?,
            tls: settings.tls.clone(),
        };
        settings.endpoints.iter().try_for_each(|server| dialer.client(server).map(drop))?;
        let layout = Arc::new(Layout::new(&settings.namespace, options.topology == Topology::Cluster));
        let keyspace = |locator| Keyspace {
            locator,
            dialer: dialer.clone(),
            layout: layout.clone(),
            runtime: runtime.clone(),
            ttl: settings.ttl,
            request_timeout: settings.request_timeout,
            min_replicas: options.min_replicas,
        };
        let mut fixed = settings.endpoints.iter().map(|server| Locator::Fixed(Arc::new(server.clone())));
        let locator = match options.topology {
            Topology::Standalone => fixed.next().ok_or_else(crate::error::closed)?,
            Topology::Cluster => Locator::Cluster(Cluster::new(&settings.endpoints)),
            Topology::Sentinel => {
                let (username, password) = (options.sentinel_username, options.sentinel_password);
                let dialer = Dialer { username, password, database: 0, tls: settings.tls.clone() };
                let master_name = options.master_name.unwrap_or_default();
                Locator::Sentinel(Sentinels::new(&settings, master_name, dialer, runtime.clone()))
            }
            Topology::Redlock => {
                let nodes = fixed.map(keyspace).collect();
                return Ok(Self(Protocol::Redlock(Redlock::new(nodes, layout, runtime, settings.ttl))));
            }
        };
        Ok(Self(Protocol::Queues(Queues::new(keyspace(locator)))))
    }
}

#[async_trait]
impl LockBackend for RedisBackend {
    fn guarantees(&self) -> Guarantees {
        match self.0 {
            Protocol::Queues(_) => Guarantees::queued(Consistency::BestEffort),
            Protocol::Redlock(_) => Guarantees::unqueued(Consistency::BestEffort),
        }
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        either!(self.acquire(claim, record))
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        either!(self.wait(claim))
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        either!(self.renew(claims, timeout))
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        either!(self.release(claim))
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        match &self.0 {
            Protocol::Queues(queues) => inspect::inspect(queues.session.pool(), scan).await,
            Protocol::Redlock(redlock) => redlock.inspect(scan).await,
        }
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        either!(self.evict(name, id))
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        match &self.0 {
            Protocol::Queues(queues) => record::read(queues.session.pool()).await,
            Protocol::Redlock(redlock) => redlock.read_record().await,
        }
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        match &self.0 {
            Protocol::Queues(queues) => record::write(queues.session.pool(), expected, text).await,
            Protocol::Redlock(redlock) => redlock.write_record(expected, text).await,
        }
    }

    async fn erase(&self) -> Result<()> {
        match &self.0 {
            Protocol::Queues(queues) => record::erase(queues.session.pool()).await,
            Protocol::Redlock(redlock) => redlock.erase().await,
        }
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        match &self.0 {
            Protocol::Queues(queues) => diagnose::diagnose(queues.session.pool()).await,
            Protocol::Redlock(redlock) => redlock.diagnose().await,
        }
    }

    /// Each claim has a lease of its own, so whatever remains expires by itself.
    async fn close(&self, _remains: Remains) {
        either!(self.close());
    }

    fn schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        schedule.on_caller = matches!(self.0, Protocol::Queues(_));
        schedule
    }
}
