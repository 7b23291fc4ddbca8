//! Turns a config into a client.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use leasehold_core::{ClientBuilder, StorePolicy};

use crate::backend::{Credentials, LockBackend, Runtime, Settings};
use crate::backends::{BuiltIn, Dialect};
use crate::config::{Callback, Fault, StoreTable, namespace_beside};
use crate::{Config, Locks, Result, backends};

type Factory = Box<dyn Fn(Settings, Runtime) -> Result<Arc<dyn LockBackend>> + Send + Sync>;

/// Makes a [`Locks`] whose config may name backends from outside this crate, or whose credentials come from code.
#[must_use = "a builder does nothing until it is built"]
pub struct LocksBuilder {
    config: Config,
    outside: BTreeMap<String, Factory>,
    dialects: BTreeMap<String, Dialect>,
    callbacks: BTreeMap<String, Callback>,
}

impl LocksBuilder {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, outside: BTreeMap::new(), dialects: BTreeMap::new(), callbacks: BTreeMap::new() }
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

    /// Gives an outside backend a default port, and URL schemes without TLS and with it. A `url` or an endpoint
    /// may then have any of them, and a store must have endpoints.
    ///
    /// Without this, the backend's name is the scheme of its `url`, and each endpoint needs a port.
    pub fn url_schemes(
        mut self,
        backend: &str,
        port: u16,
        plain: &'static [&'static str],
        tls: &'static [&'static str],
    ) -> Self {
        self.dialects.insert(
            backend.to_lowercase(),
            Dialect { port: Some(port), plain, secure: tls, ..Dialect::OUTSIDE },
        );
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

    /// Validates the config and makes the client. An error names the file or variable, the key and the cause.
    pub fn build(self) -> Result<Locks> {
        let config = &self.config;
        let mut strangers = self.callbacks.keys().filter(|store| config.backend(store).is_none());
        if let (Some(store), None) = (strangers.next(), config.isolated()) {
            return Err(config.blame(format_args!("there is no store {store:?} to give credentials to")));
        }
        let mut client = ClientBuilder::new()?;
        for (name, store) in config.store_tables() {
            self.add(&mut client, name, store)
                .map_err(|fault| config.blame(format_args!("stores.{name}{fault}")))?;
        }
        client.build(&config.route_specs()?).map(Locks).map_err(|error| config.blame(error))
    }

    fn add(&self, client: &mut ClientBuilder, name: &str, store: &StoreTable) -> Result<(), Fault> {
        let backend = self.backend_named(store.backend());
        let known = backends::find(backend);
        let dialect =
            self.dialects.get(backend).or(known.map(|known| &known.dialect)).unwrap_or(&Dialect::OUTSIDE);
        let open = self.outside.get(backend);
        if open.is_none() && known.is_none() {
            let names = backends::BUILT_IN
                .iter()
                .map(|known| known.name)
                .chain(self.outside.keys().map(String::as_str));
            let cause = format_args!(
                "there is no backend or URL scheme {backend:?}; the backends are {:?}",
                Vec::from_iter(names)
            );
            return Err(Fault::at("backend", cause));
        }
        let callback = self.callbacks.get(self.config.isolated().unwrap_or(name)).cloned();
        let (mut settings, policy) = store.resolve(*dialect, self.config.folder(), callback)?;
        let protocol = store.protocol()?;
        let Some(open) = open.filter(|_| protocol.is_none()) else {
            return add_built_in(client, name, backend, protocol, settings, policy);
        };
        // An outside backend would overlook the id, and take the application's namespace for a throwaway one.
        if let Some(id) = settings.scratch.take() {
            settings.namespace = namespace_beside(&settings.namespace, &id);
        }
        client.store(name, open(settings.clone(), client.runtime())?, policy);
        let unread = settings.unread_option().filter(|_| known.is_none());
        unread.map_or(Ok(()), |key| Err(Fault::at(key, "is an unknown key")))
    }

    /// A store that came from an outside backend's URL has the scheme in place of the backend's name.
    fn backend_named<'a>(&'a self, word: &'a str) -> &'a str {
        let by_scheme = self.dialects.iter().find(|(_, dialect)| dialect.uses_tls(word).is_some());
        match by_scheme {
            Some((backend, _)) if !self.outside.contains_key(word) && backends::find(word).is_none() => {
                backend
            }
            _ => word,
        }
    }
}

fn add_built_in(
    client: &mut ClientBuilder,
    name: &str,
    backend: &str,
    protocol: Option<(String, String)>,
    settings: Settings,
    policy: StorePolicy,
) -> Result<(), Fault> {
    let lacks = |key, feature: &str| {
        Fault::at(
            key,
            format_args!(
                "this build has no {feature}; turn on the `{feature}` feature of the leasehold crate"
            ),
        )
    };
    if backend != "memory" && settings.tls.is_some() && !cfg!(feature = "tls") {
        return Err(lacks("tls", "tls"));
    }
    let open = backends::find(backend).and_then(BuiltIn::open).ok_or_else(|| lacks("backend", backend))?;
    let runtime = client.runtime();
    if let Some((protocol, key)) = protocol {
        let unknown = || {
            Fault::at(
                "protocol",
                format_args!("the {backend} backend has none; Redis, etcd and ZooKeeper stores have"),
            )
        };
        let (_, open) =
            backends::PROTOCOLS.iter().find(|(known, _)| *known == backend).ok_or_else(unknown)?;
        client.foreign_store(name, open(settings, runtime, &protocol, &key)?, policy);
        return Ok(());
    }
    client.store(name, open(settings.clone(), runtime.clone())?, policy);
    client.scratch(move |id| {
        let mut settings = settings.clone();
        settings.scratch = Some(id.into());
        open(settings, runtime.clone())
    });
    Ok(())
}

impl fmt::Debug for LocksBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocksBuilder")
            .field("config", &self.config)
            .field("backends", &self.outside.keys())
            .finish()
    }
}
