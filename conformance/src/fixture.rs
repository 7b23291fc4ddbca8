//! What a backend supplies to be tested.

use std::time::Duration;

use async_trait::async_trait;
use leasehold::{Config, Locks};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Need, Result};

const ANOTHER_STORE: &str = "another";

/// One deployment of a store, as the cases use it. Many cases call it at once, each from its own runtime.
///
/// Only [`open`](Self::open) is required. A further method is called if [`offers`](Self::offers) says so.
#[async_trait]
pub trait Fixture: Send + Sync + 'static {
    /// Whether cases with this need can run. It is not asked about what the store's guarantees declare.
    fn offers(&self, need: Need) -> bool {
        need == Need::Settings
    }

    /// Opens a client, having started the store if need be.
    async fn open(&self, setup: &Setup) -> Result<Locks>;

    /// Opens a client whose traffic, and no other's, goes over the link. For [`Need::Link`].
    async fn open_linked(&self, _setup: &Setup) -> Result<(Locks, Box<dyn Link>)> {
        Err(lacking(Need::Link))
    }

    /// The body of a TOML `[stores.NAME]` table with which another process reaches the store. For
    /// [`Need::Process`].
    async fn store_table(&self) -> Result<String> {
        Err(lacking(Need::Process))
    }

    /// Opens a client in that other process, which must not start a store of its own.
    fn open_elsewhere(&self, config: Config) -> Result<Locks> {
        Ok(Locks::builder(config).build()?)
    }

    /// What the store keeps for the namespace's names, leaving out what it keeps once per namespace. For
    /// [`Need::Residue`].
    async fn residue(&self, _namespace: &str) -> Result<Vec<String>> {
        Err(lacking(Need::Residue))
    }

    /// How many bytes this process has allocated and not freed. For [`Need::Heap`].
    fn heap_in_use(&self) -> Option<usize> {
        None
    }

    /// Restarts the store with the data that its tokens depend on, and waits until it serves. No other case
    /// runs meanwhile. For [`Need::Restart`].
    async fn restart(&self) -> Result<()> {
        Err(lacking(Need::Restart))
    }

    /// Makes the store lose all that it keeps for the namespace, in one step and with no word to its clients. Other cases
    /// go on meanwhile in their own namespaces. For [`Need::Forget`].
    async fn forget(&self, _namespace: &str) -> Result<()> {
        Err(lacking(Need::Forget))
    }

    /// Whether the store ends with the run, so that cases need not erase their namespaces.
    fn is_disposable(&self) -> bool {
        false
    }
}

fn lacking(need: Need) -> crate::Error {
    format!("the fixture offers {need}, but does not implement it").into()
}

/// The settings that a case wants for one client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    namespace: String,
    ttl: Duration,
    keys: Map<String, Value>,
    routes: Vec<Value>,
}

impl Setup {
    pub(crate) fn new(namespace: &str, ttl: Duration) -> Self {
        Self { namespace: namespace.into(), ttl, keys: Map::new(), routes: Vec::new() }
    }

    /// Sets a key of the store's table. The case must need [`Need::Settings`].
    pub(crate) fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys.insert(key.into(), value.into());
        self
    }

    /// Adds a route with a generation of its own. The case must need [`Need::Settings`].
    pub(crate) fn with_route(mut self, prefix: &str, generation: u8) -> Self {
        self.routes.push(json!({ "prefix": prefix, "store": "default", "generation": generation }));
        self
    }

    /// Adds a route to a second store, which is in memory. The case must need [`Need::Settings`].
    pub(crate) fn with_route_to_another_store(mut self, prefix: &str) -> Self {
        self.routes.push(json!({ "prefix": prefix, "store": ANOTHER_STORE }));
        self
    }

    /// Adds a route with a `max_hold`. The case must need [`Need::Settings`].
    pub(crate) fn with_max_hold(mut self, prefix: &str, max_hold: Duration) -> Self {
        let max_hold = humantime::format_duration(max_hold).to_string();
        self.routes.push(json!({ "prefix": prefix, "store": "default", "max_hold": max_hold }));
        self
    }

    /// The client's namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The TTL that the client asks for.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// A config whose default store is the body of a TOML `[stores.NAME]` table, overridden by these settings.
    pub fn config(&self, store_table: &str) -> Result<Config> {
        let ttl = humantime::format_duration(self.ttl).to_string();
        let keys = self.clone().with("namespace", self.namespace()).with("ttl", ttl).keys;
        let mut store: Map<String, Value> = toml::from_str(store_table)?;
        store.extend(keys);
        let mut stores = json!({ "default": store });
        if self.routes.iter().any(|route| route["store"] == ANOTHER_STORE) {
            stores[ANOTHER_STORE] = json!({ "backend": "memory", "namespace": self.namespace });
        }
        Ok(serde_json::from_value(json!({ "stores": stores, "routes": self.routes }))?)
    }
}

/// One client's way to the store.
pub trait Link: Send + Sync {
    /// Adds a fault to those in force. It applies to all that is sent after the call.
    fn inject(&self, fault: Fault);

    /// Ends every fault, and delivers what was held back.
    fn heal(&self);

    /// About how many requests the client has sent.
    fn requests(&self) -> u64;

    /// How much the client has sent, in any unit. Unlike a proxy's count of requests, one of bytes does not depend
    /// on how many arrive together.
    fn volume(&self) -> u64 {
        self.requests()
    }

    /// Until the heal, silently forgets each connection that carries nothing for `limit`, as a load balancer does.
    /// Returns whether it can. By default it cannot, and the cases that need it are not testable.
    fn forget_idle(&self, _limit: Duration) -> bool {
        false
    }
}

/// A way in which a [`Link`] breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Open connections close. New ones work.
    Disconnect,
    /// Open connections close, and each new one at once.
    Cut,
    /// Nothing gets through either way until the heal.
    Silence,
    /// The same for the first endpoint only. For [`Need::SpareEndpoint`].
    SilenceFirstEndpoint,
    /// Requests on the open connections arrive at the heal, even if the client has given up on them. New
    /// connections work, so later requests can overtake them.
    StallRequests,
    /// Requests arrive, and their replies wait for the heal.
    HoldReplies,
    /// Requests arrive, and their replies never do.
    DropReplies,
    /// Replies arrive this much later.
    DelayReplies(Duration),
}
