//! Turns a config into a client.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use leasehold_core::{ClientBuilder, Descriptor, StorePolicy};

use crate::backend::{Credentials, LockBackend, Runtime, Settings, Signals, shown_name};
use crate::config::{Callback, Fault, StoreTable, namespace_beside};
use crate::{Config, Error, Locks, Result, backends};

/// Makes a [`Locks`] whose config may name backends from outside this crate, or whose credentials come from code.
#[must_use = "a builder does nothing until it is built"]
pub struct LocksBuilder {
    config: Config,
    outside: BTreeMap<String, Descriptor>,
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
        let descriptor = self.describe(name);
        descriptor.open = Arc::new(move |settings, runtime| Ok(Arc::new(factory(settings, runtime)?)));
        // It may stand in for a built-in backend, whose keys and URLs it then keeps.
        descriptor.has_scratch = false;
        descriptor.lacks_tls = false;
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
        let descriptor = self.describe(backend);
        descriptor.default_port = Some(port);
        descriptor.plain_schemes = plain;
        descriptor.tls_schemes = tls;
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

    /// What is known so far of an outside backend.
    fn describe(&mut self, name: &str) -> &mut Descriptor {
        let lacks_factory = |_, _| Err(Error::misconfigured("backend: it has URL schemes, but no factory"));
        self.outside.entry(name.to_lowercase()).or_insert_with_key(|name| {
            backends::by_name(name).cloned().unwrap_or_else(|| Descriptor::new(name, lacks_factory))
        })
    }

    fn descriptor_of(&self, store: &StoreTable) -> Result<&Descriptor, Fault> {
        let backend = store.backend();
        // A store that came from an outside backend's URL has the scheme in place of the backend's name.
        let has_scheme =
            |outside: &&Descriptor| outside.default_port.is_some() && outside.uses_tls(backend).is_some();
        let found = (self.outside.get(backend))
            .or_else(|| backends::by_name(backend))
            .or_else(|| self.outside.values().find(has_scheme))
            .or_else(|| backends::of_store(backend));
        found.ok_or_else(|| {
            let names: BTreeSet<_> =
                backends::BUILT_IN.iter().chain(self.outside.values()).map(|known| &known.name).collect();
            let cause = format_args!(
                "this build has no backend or URL scheme {:?}; the backends are {:?}{}",
                shown_name(backend),
                Vec::from_iter(names),
                backends::feature_hint(backend)
            );
            Fault::at("backend", cause)
        })
    }

    fn add(&self, client: &mut ClientBuilder, name: &str, store: &StoreTable) -> Result<(), Fault> {
        let descriptor = self.descriptor_of(store)?;
        let callback = self.callbacks.get(self.config.isolated().unwrap_or(name)).cloned();
        let (settings, policy) = store.resolve(descriptor, self.config.folder(), callback)?;
        if settings.tls.is_some() && descriptor.lacks_tls {
            return Err(Fault::at(
                "tls",
                "this build has no TLS; turn on the `tls` feature of the leasehold crate",
            ));
        }
        match (descriptor.open_protocol, store.protocol(descriptor)?) {
            (Some(open), Some((protocol, key))) => {
                client.foreign_store(name, open(settings, client.runtime(), &protocol, &key)?, policy);
                Ok(())
            }
            _ => add_own(client, name, descriptor, settings, policy),
        }
    }
}

/// Adds a store that holds leasehold's own locks.
fn add_own(
    client: &mut ClientBuilder,
    name: &str,
    descriptor: &Descriptor,
    mut settings: Settings,
    policy: StorePolicy,
) -> Result<(), Fault> {
    // A backend that overlooked the id would take the application's namespace for a throwaway one.
    if let Some(id) = settings.scratch.take_if(|_| !descriptor.has_scratch) {
        settings.namespace = namespace_beside(&settings.namespace, &id);
    }
    let runtime = client.runtime();
    client.store(name, (descriptor.open)(settings.clone(), runtime.clone())?, policy);
    if let Some(key) = settings.unread_option().filter(|_| descriptor.check_options.is_none()) {
        return Err(Fault::at(shown_name(key), "is an unknown key"));
    }
    if descriptor.has_scratch {
        let open = descriptor.open.clone();
        client.scratch(move |id| {
            let mut settings = settings.clone();
            settings.scratch = Some(id.into());
            // What befalls a throwaway namespace's connections must not pause the store itself.
            settings.signals = Signals::default();
            open(settings, runtime.clone())
        });
    }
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
