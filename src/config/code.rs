//! A config written in Rust.

use std::fmt::{self, Display};
use std::path::Path;
use std::time::Duration;

use super::Config;
use super::path::{self, Table};
use crate::Result;
use crate::backend::{AfterDataLoss, Secret, Value};

/// Collects the stores and routes of a [`Config`]. `Debug` shows no value.
///
/// ```
/// use std::time::Duration;
/// use leasehold::{Config, RouteConfig, StoreConfig};
///
/// let config = Config::builder()
///     .store("default", StoreConfig::url("redis://cache").ttl(Duration::from_secs(10)))
///     .store("money", StoreConfig::new("etcd").endpoints(["etcd-1", "etcd-2", "etcd-3"]).namespace("shop"))
///     .route(RouteConfig::new("payments/", "money").require_cp())
///     .build()?;
/// assert_eq!(config.namespace("money"), Some("shop"));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use = "a builder does nothing until it is built"]
pub struct ConfigBuilder {
    stores: Vec<(String, StoreConfig)>,
    routes: Vec<RouteConfig>,
}

impl Config {
    /// Starts a config in code. The environment overrides nothing in it.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }
}

impl ConfigBuilder {
    /// Adds a store, or replaces the one of that name. `default` serves every name that no route matches.
    pub fn store(mut self, name: impl Into<String>, store: StoreConfig) -> Self {
        self.stores.push((name.into(), store));
        self
    }

    /// Adds a route. The longest matching prefix wins.
    pub fn route(mut self, route: RouteConfig) -> Self {
        self.routes.push(route);
        self
    }

    /// Makes the config, and checks it as one from a file is checked.
    pub fn build(self) -> Result<Config> {
        let mut stores = Table::new();
        for (name, store) in self.stores {
            stores.insert(name, Value::Table(path::nest(store.0).map_err(crate::Error::misconfigured)?));
        }
        let routes = self.routes.into_iter().map(|route| Value::Table(route.0)).collect();
        let tables = [("stores".into(), Value::Table(stores)), ("routes".into(), Value::List(routes))];
        Config::of(Value::Table(tables.into()))
    }
}

impl fmt::Debug for ConfigBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigBuilder")
            .field("stores", &self.stores.len())
            .field("routes", &self.routes.len())
            .finish()
    }
}

/// One store of a [`ConfigBuilder`]. Each method sets the config key of its name.
#[derive(Clone)]
#[must_use]
pub struct StoreConfig(Table);

impl fmt::Debug for StoreConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreConfig").field(&Value::Table(self.0.clone())).finish()
    }
}

/// One route of a [`ConfigBuilder`]. Each method sets the config key of its name.
#[derive(Clone, Debug)]
#[must_use]
pub struct RouteConfig(Table);

fn text(value: impl Display) -> Value {
    Value::Text(value.to_string())
}

fn span(duration: Duration) -> Value {
    text(format_args!("{}s {}ns", duration.as_secs(), duration.subsec_nanos()))
}

fn file(path: impl AsRef<Path>) -> Value {
    text(path.as_ref().display())
}

fn secret(secret: impl Into<Secret>) -> Value {
    text(secret.into().expose())
}

fn choice(choice: AfterDataLoss) -> Value {
    text(if choice == AfterDataLoss::Grant { "grant" } else { "wait" })
}

macro_rules! setters {
    ($($(#[$doc:meta])+ $method:ident($type:ty) => $key:literal as $value:ident;)+) => {$(
        $(#[$doc])+
        pub fn $method(mut self, $method: $type) -> Self {
            self.0.insert($key.into(), $value($method));
            self
        }
    )+};
}

impl StoreConfig {
    /// A store of this backend, such as `"redis"`. All but `"memory"` need [`endpoints`](Self::endpoints).
    pub fn new(backend: &str) -> Self {
        Self(Table::from([("backend".into(), text(backend))]))
    }

    /// A store from a URL, in one of the forms of [`Locks::connect`](crate::Locks::connect).
    pub fn url(url: &str) -> Self {
        Self(Table::from([("url".into(), text(url))]))
    }

    /// The servers, each as `host`, `host:port` or a URL.
    pub fn endpoints(mut self, endpoints: impl IntoIterator<Item = impl Display>) -> Self {
        self.0.insert("endpoints".into(), Value::List(endpoints.into_iter().map(text).collect()));
        self
    }

    /// Sets one of the backend's own keys, such as Redis's `min_replicas` or PostgreSQL's `lock_schema`.
    pub fn option(mut self, key: &str, value: impl Display) -> Self {
        self.0.insert(key.into(), text(value));
        self
    }

    /// Turns TLS on, as each of the `tls_` methods does too.
    pub fn tls(mut self) -> Self {
        self.0.insert("tls".into(), Value::Table(Table::new()));
        self
    }

    setters! {
        /// Keeps these locks apart from those of every other namespace. The default is `leasehold`.
        namespace(&str) => "namespace" as text;
        /// How long a dead client's locks stay, from 1 second to 1 day. The default is 30 seconds.
        ttl(Duration) => "ttl" as span;
        /// From 0 to 127. Tokens of a higher generation are above all of a lower one.
        generation(u8) => "generation" as text;
        /// Whether grants pause when the store has lost data. The default is that they do.
        after_data_loss(AfterDataLoss) => "after_data_loss" as choice;
        /// The limit for one request. The default is 3 seconds.
        request_timeout(Duration) => "request_timeout" as span;
        /// How often a request that failed as unavailable is repeated. The default is 4.
        retry_attempts(u32) => "retry_attempts" as text;
        /// The first pause before a repeat. The default is 200 ms.
        retry_interval(Duration) => "retry_interval" as span;
        /// After this many unavailable calls in a row, new calls fail fast. The default is 5, and 0 is never.
        breaker_threshold(u32) => "breaker_threshold" as text;
        /// With this many calls waiting, further ones fail as overloaded.
        max_waiters(usize) => "max_waiters" as text;
        /// A wait that lasts this long is logged.
        warn_after_wait(Duration) => "warn_after_wait" as span;
        /// A hold that lasts this long is logged.
        warn_after_hold(Duration) => "warn_after_hold" as span;
        /// Has the store hold locks the way another library does, such as `"redisson"`.
        protocol(&str) => "protocol" as text;
        /// That library's key or path for a lock. The default is `{name}`.
        key(&str) => "key" as text;
        /// The user to log in as.
        username(&str) => "username" as text;
        /// The password to log in with.
        password(impl Into<Secret>) => "password" as secret;
        /// The environment variable that holds the password.
        password_env(&str) => "password_env" as text;
        /// The file that holds the password. It is read at each login.
        password_file(impl AsRef<Path>) => "password_file" as file;
        /// The authorities to trust in place of the system's, as PEM.
        tls_ca_file(impl AsRef<Path>) => "tls.ca_file" as file;
        /// The client's certificate, as PEM.
        tls_cert_file(impl AsRef<Path>) => "tls.cert_file" as file;
        /// The key of the client's certificate, as PEM.
        tls_key_file(impl AsRef<Path>) => "tls.key_file" as file;
        /// The name that every server's certificate must bear, in place of its host.
        tls_server_name(&str) => "tls.server_name" as text;
    }
}

impl RouteConfig {
    /// Sends the names that start with `prefix` to a store.
    pub fn new(prefix: &str, store: &str) -> Self {
        Self(Table::from([("prefix".into(), text(prefix)), ("store".into(), text(store))]))
    }

    /// Refuses the config unless the store is CP.
    pub fn require_cp(mut self) -> Self {
        self.0.insert("require".into(), text("cp"));
        self
    }

    setters! {
        /// Guards are lost, and their locks freed, this long after the grant.
        max_hold(Duration) => "max_hold" as span;
        /// Replaces the store's generation for this prefix.
        generation(u8) => "generation" as text;
        /// The old store, during a move.
        from(&str) => "from" as text;
        /// A store with a `protocol`, whose lock of the same name is taken too.
        also(&str) => "also" as text;
    }
}
