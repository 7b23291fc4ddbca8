//! Puts a client together from stores and routes.

use std::sync::Arc;

use crate::backend::LockBackend;
use crate::route::Routes;
use crate::runtime::{Engine, Runtime};
use crate::store::Store;
use crate::{Client, Result, RouteSpec, StorePolicy};

/// Collects the stores and routes of a [`Client`].
pub struct ClientBuilder {
    engine: Arc<Engine>,
    stores: Vec<Arc<Store>>,
}

impl ClientBuilder {
    /// For a client with a thread of its own.
    pub fn new() -> Result<Self> {
        Ok(Self { engine: Arc::new(Engine::on_own_thread()?), stores: Vec::new() })
    }

    /// For a client that runs on the current tokio runtime and its clock.
    pub fn on_current_runtime() -> Result<Self> {
        Ok(Self { engine: Arc::new(Engine::on_current_runtime()?), stores: Vec::new() })
    }

    /// The runtime to give to backends.
    pub fn runtime(&self) -> Runtime {
        self.engine.runtime.clone()
    }

    /// Adds a store.
    pub fn store(&mut self, name: &str, backend: Arc<dyn LockBackend>, policy: StorePolicy) {
        self.stores.push(Store::start(name, backend, false, policy, self.engine.clone()));
    }

    /// Says how to open a throwaway namespace inside that of the store that was added last, given its id. `check`
    /// uses one where the store's own has never been used.
    pub fn scratch(&mut self, open: impl Fn(&str) -> Result<Arc<dyn LockBackend>> + Send + Sync + 'static) {
        if let Some(store) = self.stores.last() {
            store.scratch.get_or_init(|| Box::new(open));
        }
    }

    /// Adds a store whose locks are another library's, for routes to name in `also`.
    pub fn foreign_store(&mut self, name: &str, backend: Arc<dyn LockBackend>, policy: StorePolicy) {
        self.stores.push(Store::start(name, backend, true, policy, self.engine.clone()));
    }

    /// Makes the client. An error starts with the config key at fault.
    pub fn build(self, routes: &[RouteSpec]) -> Result<Client> {
        let routes = Routes::new(routes, &self.stores)?;
        Ok(Client::new(self.engine, self.stores, routes))
    }
}
