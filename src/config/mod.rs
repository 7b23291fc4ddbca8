//! The config: stores, and routes to them.

mod credentials;
mod endpoints;
mod fault;
mod load;
mod store;
mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use credentials::Callback;
pub(crate) use fault::Fault;
use leasehold_core::RouteSpec;
use serde::{Deserialize, Deserializer, de};
pub(crate) use store::{StoreTable, check_ttl};
use values::{Span, Word};

use crate::{Error, Result};

/// Named stores, and routes from name prefixes to them. Unknown keys are errors. `Debug` shows no secret.
///
/// ```
/// let config = leasehold::Config::from_toml(r#"
///     [stores.default]                  # serves every name that no route matches
///     backend = "redis"                 # memory, redis, etcd or zookeeper
///     endpoints = ["127.0.0.1:6379"]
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
/// | any store | `backend`, `endpoints`, `namespace`, `ttl`, `generation`, `request_timeout`, `retry_attempts`, `retry_interval`, `breaker_threshold`, `max_waiters`, `warn_after_wait`, `warn_after_hold`, `username`, one of `password`, `password_env` and `password_file`, and `tls` |
/// | a Redis store | `mode`, `master_name`, `min_replicas`, `sentinel_username`, `sentinel_password` |
/// | `tls` | `ca_file`, `cert_file`, `key_file`, `server_name` |
/// | a route | `prefix`, `store`, `require`, `max_hold`, `generation`, `from` |
///
/// It is `Deserialize`, so it can be a field of an application's own settings. Pass that to
/// [`Locks::from_config`](crate::Locks::from_config), which checks what goes beyond the form of single values.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default, deserialize_with = "known_stores")]
    stores: BTreeMap<String, StoreTable>,
    #[serde(default)]
    routes: Vec<RouteTable>,
    #[serde(skip)]
    file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct RouteTable {
    prefix: String,
    store: String,
    from: Option<String>,
    require: Option<Word>,
    max_hold: Option<Span>,
    generation: Option<u8>,
}

fn known_stores<'de, D: Deserializer<'de>>(tables: D) -> Result<BTreeMap<String, StoreTable>, D::Error> {
    let stores = BTreeMap::<String, StoreTable>::deserialize(tables)?;
    for (name, store) in &stores {
        store.check_keys().map_err(|fault| de::Error::custom(format_args!("stores.{name}{fault}")))?;
    }
    Ok(stores)
}

impl Config {
    /// The names of its stores.
    pub fn stores(&self) -> impl Iterator<Item = &str> {
        self.stores.keys().map(String::as_str)
    }

    /// The backend of a store, in lower case.
    pub fn backend(&self, store: &str) -> Option<&str> {
        self.stores.get(store).map(StoreTable::backend)
    }

    /// The namespace of a store.
    pub fn namespace(&self, store: &str) -> Option<&str> {
        self.stores.get(store).map(StoreTable::namespace)
    }

    /// A config for trying one store out: it alone, as the default, with another namespace and perhaps TTL.
    pub fn isolate(&self, store: &str, namespace: &str, ttl: Option<Duration>) -> Result<Self> {
        let table = self
            .stores
            .get(store)
            .ok_or_else(|| self.in_file(format_args!("there is no store {store:?}")))?;
        let stores = BTreeMap::from([("default".into(), table.isolated(namespace, ttl))]);
        Ok(Self { stores, routes: Vec::new(), file: self.file.clone() })
    }

    /// As [`isolate`](Self::isolate), but in a throwaway namespace of this id inside the store's own. The id
    /// is letters, digits and `-`. Only a built-in backend has such namespaces.
    #[doc(hidden)]
    pub fn scratch(&self, store: &str, id: &str, ttl: Option<Duration>) -> Result<Self> {
        let mut config = self.isolate(store, self.namespace(store).unwrap_or_default(), ttl)?;
        config.stores.values_mut().for_each(|table| table.scratch = Some(id.into()));
        Ok(config)
    }

    pub(crate) fn store_tables(&self) -> &BTreeMap<String, StoreTable> {
        &self.stores
    }

    pub(crate) fn route_specs(&self) -> Result<Vec<RouteSpec>> {
        let spec = |(index, route): (usize, &RouteTable)| {
            route.spec().map_err(|fault| self.blame(format_args!("routes[{index}]"), fault))
        };
        self.routes.iter().enumerate().map(spec).collect()
    }

    /// What relative paths start from.
    pub(crate) fn folder(&self) -> &Path {
        self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""))
    }

    pub(crate) fn blame(&self, table: impl fmt::Display, fault: Fault) -> Error {
        self.in_file(format_args!("{table}{fault}"))
    }

    pub(crate) fn in_file(&self, cause: impl fmt::Display) -> Error {
        load::in_file(self.file.as_deref(), cause)
    }
}

impl RouteTable {
    fn spec(&self) -> Result<RouteSpec, Fault> {
        // Names may hold spaces, but a stray one here would silently send a route's locks to another store.
        if self.prefix.trim() != self.prefix {
            return Err(Fault::at(
                "prefix",
                format_args!("{:?} starts or ends with a space; remove it", self.prefix),
            ));
        }
        let mut spec = RouteSpec::default();
        spec.require_cp = match self.require.as_ref().map(Word::as_str) {
            None => false,
            Some("cp") => true,
            Some(other) => {
                return Err(Fault::at("require", format_args!("can only be \"cp\", not {other:?}")));
            }
        };
        spec.prefix = self.prefix.clone();
        spec.store = self.store.trim().into();
        spec.from = self.from.as_deref().map(|store| store.trim().into());
        spec.max_hold = self.max_hold.map(|span| span.0);
        spec.generation = self.generation;
        Ok(spec)
    }
}
