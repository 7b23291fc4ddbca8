//! Turns a config into a client.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use leasehold_core::ClientBuilder;

use crate::backend::{Credentials, LockBackend, Runtime, Settings};
use crate::config::{Callback, Fault};
use crate::{Config, Locks, Result, backends};

type Factory = Box<dyn Fn(Settings, Runtime) -> Result<Arc<dyn LockBackend>> + Send + Sync>;

/// Makes a [`Locks`] whose config may name backends from outside this crate.
#[must_use = "a builder does nothing until it is built"]
pub struct LocksBuilder {
    config: Config,
    outside: BTreeMap<String, Factory>,
    callbacks: BTreeMap<String, Callback>,
}

impl LocksBuilder {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, outside: BTreeMap::new(), callbacks: BTreeMap::new() }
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

    /// Asks `callback` before each login to a store, as short-lived cloud tokens need. It is given the
    /// credentials that the config says, and returns those to use. It cannot turn TLS on or off.
    ///
    /// Each call runs on a thread and a tokio runtime of its own, so a slow one delays no renewal. It is
    /// dropped if the login times out. A failure counts as [`Unavailable`](crate::ErrorKind::Unavailable) and
    /// is retried. Its text is shown, so it must hold no secret.
    ///
    /// ```
    /// # async fn fetch_token() -> std::io::Result<String> { Ok("token".into()) }
    /// # let config = leasehold::Config::from_toml("stores.default.backend = 'memory'")?;
    /// let locks = leasehold::Locks::builder(config)
    ///     .credentials("default", |mut login| async move {
    ///         login.password = Some(fetch_token().await?.into());
    ///         Ok(login)
    ///     })
    ///     .build()?;
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn credentials<F>(
        mut self,
        store: &str,
        callback: impl Fn(Credentials) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Credentials, Box<dyn std::error::Error + Send + Sync>>> + 'static,
    {
        self.callbacks.insert(store.into(), Arc::new(move |login| Box::pin(callback(login))));
        self
    }

    /// Validates the config and makes the client. An error names the file, the key and the cause.
    pub fn build(self) -> Result<Locks> {
        if let Some(store) = self.callbacks.keys().find(|store| self.config.backend(store).is_none()) {
            return Err(self
                .config
                .in_file(format_args!("there is no store {store:?} to give credentials to")));
        }
        let mut client = ClientBuilder::new()?;
        for (name, store) in self.config.store_tables() {
            let at_store = |fault| self.config.blame(format_args!("stores.{name}"), fault);
            let (settings, policy) =
                store.resolve(self.config.folder(), self.callbacks.get(name).cloned()).map_err(at_store)?;
            let backend = match self.outside.get(store.backend()) {
                Some(factory) => {
                    factory(settings.clone(), client.runtime()).map_err(Into::into).and_then(|backend| {
                        match settings.unread_option().filter(|_| backends::find(store.backend()).is_none()) {
                            Some(key) => Err(Fault::at(key, "is an unknown key")),
                            None => Ok(backend),
                        }
                    })
                }
                None => built_in(store.backend(), settings, client.runtime()),
            };
            client.store(name, backend.map_err(at_store)?, policy);
        }
        client.build(&self.config.route_specs()?).map(Locks).map_err(|error| self.config.in_file(error))
    }
}

fn built_in(name: &str, settings: Settings, runtime: Runtime) -> Result<Arc<dyn LockBackend>, Fault> {
    let lacks = |key, feature: &str| {
        Fault::at(
            key,
            format_args!(
                "this build has no {feature}; turn on the `{feature}` feature of the leasehold crate"
            ),
        )
    };
    let backend = backends::find(name).ok_or_else(|| {
        let names: Vec<_> = backends::BUILT_IN.iter().map(|backend| backend.name).collect();
        Fault::at("backend", format_args!("there is no backend {name:?}; choose one of {}", names.join(", ")))
    })?;
    if name != "memory" && settings.tls.is_some() && !cfg!(feature = "tls") {
        return Err(lacks("tls", "tls"));
    }
    Ok(backend.open().ok_or_else(|| lacks("backend", name))?(settings, runtime)?)
}

impl fmt::Debug for LocksBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocksBuilder")
            .field("config", &self.config)
            .field("backends", &self.outside.keys())
            .finish()
    }
}
