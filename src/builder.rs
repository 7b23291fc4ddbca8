//! Turns a config into a client.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use leasehold_core::ClientBuilder;

use crate::backend::{LockBackend, Runtime, Settings};
use crate::{Config, Locks, Result, backends};

type Factory = Box<dyn Fn(Settings, Runtime) -> Result<Arc<dyn LockBackend>> + Send + Sync>;

/// Makes a [`Locks`] whose config may name backends from outside this crate.
#[must_use = "a builder does nothing until it is built"]
pub struct LocksBuilder {
    config: Config,
    outside: BTreeMap<String, Factory>,
}

impl LocksBuilder {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, outside: BTreeMap::new() }
    }

    /// Calls `factory` for each store whose `backend` is `name`, in any letter case. It should not connect yet.
    pub fn backend<B: LockBackend>(
        mut self,
        name: &str,
        factory: impl Fn(Settings, Runtime) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        let factory: Factory = Box::new(move |settings, runtime| Ok(Arc::new(factory(settings, runtime)?)));
        self.outside.insert(name.to_lowercase(), factory);
        self
    }

    /// Validates the config and makes the client. An error names the file, the key and the cause.
    pub fn build(self) -> Result<Locks> {
        let mut client = ClientBuilder::new()?;
        for (name, store) in self.config.store_tables() {
            let at_store = |fault| self.config.blame(format_args!("stores.{name}"), fault);
            let (settings, policy) = store.resolve(self.config.folder()).map_err(at_store)?;
            let backend = match self.outside.get(store.backend()) {
                Some(factory) => factory(settings, client.runtime()).map_err(Into::into),
                None => backends::built_in(store, settings, client.runtime()),
            };
            client.store(name, backend.map_err(at_store)?, policy);
        }
        client.build(&self.config.route_specs()?).map(Locks).map_err(|error| self.config.in_file(error))
    }
}

impl fmt::Debug for LocksBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocksBuilder")
            .field("config", &self.config)
            .field("backends", &self.outside.keys())
            .finish()
    }
}
