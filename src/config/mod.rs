//! The config: stores, and routes to them.
//!
//! `load` has the ways in. Each gives a tree of values: `syntax` parses a file, `url` turns URLs into keys, and
//! `variables` lays the environment over it. The tree is then read as `store` and `route` tables. What is particular
//! to a backend is in its `Descriptor`.
//!
//! A password can be put anywhere by mistake. So no error quotes a value, a name is quoted only through `shown_name`,
//! and `screen` keeps passwords out of the values that are shown later, such as a namespace.

mod code;
mod credentials;
mod endpoints;
mod fault;
mod file;
mod load;
mod origin;
mod password;
mod path;
mod route;
mod screen;
mod store;
mod syntax;
mod url;
mod values;
mod variables;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

pub use code::{ConfigBuilder, RouteConfig, StoreConfig};
pub(crate) use credentials::Callback;
pub(crate) use fault::Fault;
use leasehold_core::RouteSpec;
use origin::Origin;
use route::RouteTable;
pub(crate) use store::{StoreTable, check_ttl, namespace_beside};

use crate::backend::{encode_name, shown_name};
use crate::{Error, Result, backends};

/// Named stores, and routes from name prefixes to them. Unknown keys are errors. `Debug` shows no secret.
///
/// ```
/// let config = leasehold::Config::from_toml(r#"
///     [stores.default]                  # serves every name that no route matches
///     url = "redis://127.0.0.1:6379"
///     ttl = "30s"
///
///     [stores.money]
///     backend = "etcd"
///     endpoints = ["127.0.0.1:2379"]
///
///     [[routes]]                        # the longest matching prefix wins
///     prefix = "payments/"
///     store = "money"
///     require = "cp"
/// "#)?;
/// assert_eq!(config.backend("money"), Some("etcd"));
/// # Ok::<(), leasehold::Error>(())
/// ```
///
/// | table | keys |
/// |---|---|
/// | any store | `url`, or `backend` and `endpoints`; `namespace`, `ttl`, `generation`, `after_data_loss`, `request_timeout`, `retry_attempts`, `retry_interval`, `breaker_threshold`, `max_waiters`, `warn_after_wait`, `warn_after_hold`, `username`, one of `password`, `password_env` and `password_file`, `tls`, and its backend's own keys |
/// | a store with another library's locks | `protocol`, `key` |
/// | `tls` | `ca_file`, `cert_file`, `key_file`, `server_name` |
/// | a route | `prefix`, `store`, `require`, `max_hold`, `generation`, `from`, `also` |
///
/// Each way to make one fails as [`Misconfigured`](crate::ErrorKind::Misconfigured) on an unknown key or a value of
/// the wrong form, and names the file or variable, the key and the cause. The rest is checked when a
/// [`Locks`](crate::Locks) is made of it.
///
/// It is `Deserialize`, so it can be a field of an application's own settings. Pass that to
/// [`Locks::from_config`](crate::Locks::from_config).
#[derive(Clone)]
pub struct Config {
    stores: BTreeMap<String, StoreTable>,
    routes: Vec<RouteTable>,
    origin: Origin,
    /// The name that its one store had, if it was isolated from another config.
    isolated: Option<String>,
}

impl Config {
    /// The names of its stores.
    pub fn stores(&self) -> impl Iterator<Item = &str> {
        self.stores.keys().map(String::as_str)
    }

    /// The backend of a store, in lower case. For the URL of an outside backend, it is the scheme.
    pub fn backend(&self, store: &str) -> Option<&str> {
        let backend = self.stores.get(store)?.backend();
        Some(backends::of_store(backend).map_or(backend, |built_in| &built_in.name))
    }

    /// The namespace of a store.
    pub fn namespace(&self, store: &str) -> Option<&str> {
        self.stores.get(store).map(StoreTable::namespace)
    }

    /// How a built-in backend's keys spell a store's namespace.
    #[doc(hidden)]
    pub fn key_prefix(&self, store: &str) -> Option<String> {
        let store = self.stores.get(store).filter(|_| !self.is_foreign(store))?;
        let built_in = backends::of_store(store.backend())?;
        built_in.encodes_namespace.then(|| encode_name(store.namespace()).to_string())
    }

    /// Whether a store holds another library's locks, and so serves no names by itself.
    pub fn is_foreign(&self, store: &str) -> bool {
        let Some(store) = self.stores.get(store) else { return false };
        backends::of_store(store.backend())
            .is_some_and(|built_in| matches!(store.protocol(built_in), Ok(Some(_))))
    }

    /// A config for trying one store out: it alone, as the default, with another namespace and perhaps TTL.
    pub fn isolate(&self, store: &str, namespace: &str, ttl: Option<Duration>) -> Result<Self> {
        let table =
            self.stores.get(store).ok_or_else(|| self.blame(format_args!("there is no store {store:?}")))?;
        let stores = BTreeMap::from([("default".into(), table.isolated(namespace, ttl))]);
        let origin = Origin { variables: Vec::new(), ..self.origin.clone() };
        let isolated = self.isolated.clone().or_else(|| Some(store.into()));
        Ok(Self { stores, routes: Vec::new(), origin, isolated })
    }

    /// As [`isolate`](Self::isolate), but in a throwaway namespace of this id inside the store's own. The id
    /// is letters, digits and `-`. An outside backend gets a namespace beside it instead.
    #[doc(hidden)]
    pub fn scratch(&self, store: &str, id: &str, ttl: Option<Duration>) -> Result<Self> {
        let mut config = self.isolate(store, self.namespace(store).unwrap_or_default(), ttl)?;
        for table in config.stores.values_mut() {
            table.scratch = Some(id.into());
        }
        Ok(config)
    }

    pub(crate) fn store_tables(&self) -> &BTreeMap<String, StoreTable> {
        &self.stores
    }

    pub(crate) fn route_specs(&self) -> Result<Vec<RouteSpec>> {
        let spec = |(index, route): (usize, &RouteTable)| {
            route.spec().map_err(|fault| self.blame(format_args!("routes[{index}]{fault}")))
        };
        self.routes.iter().enumerate().map(spec).collect()
    }

    pub(crate) fn isolated(&self) -> Option<&str> {
        self.isolated.as_deref()
    }

    /// What relative paths start from.
    pub(crate) fn folder(&self) -> &Path {
        self.origin.folder()
    }

    /// An error that names the file or the variable. The cause starts with the key at fault, if one is.
    pub(crate) fn blame(&self, cause: impl fmt::Display) -> Error {
        self.origin.blame(cause)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backends: BTreeMap<_, _> =
            self.stores.iter().map(|(name, store)| (name, shown_name(store.backend()))).collect();
        f.debug_struct("Config")
            .field("stores", &backends)
            .field("routes", &self.routes.len())
            .field("file", &self.origin.file)
            .finish_non_exhaustive()
    }
}
