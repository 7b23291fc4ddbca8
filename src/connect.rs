//! The ways to make a client.

use std::path::Path;

use crate::{Config, Locks, LocksBuilder, Result};

impl Locks {
    /// Makes a client of the store at one URL.
    ///
    /// | URL | store |
    /// |---|---|
    /// | `redis://user:password@host:6379/2`; `valkey`; with TLS `rediss`, `valkeys` | Redis, one server |
    /// | `redis+sentinel://h1,h2/MASTER`, `redis+cluster://h1,h2`; with TLS `rediss+…` | Sentinel, Cluster |
    /// | `etcd://h1:2379,h2:2379`; with TLS `etcds` | etcd |
    /// | `zk://h1:2181,h2:2181/chroot`; with TLS `zk+tls` | ZooKeeper |
    /// | `postgres://user@host/database?sslmode=verify-full`; `postgresql` | PostgreSQL |
    /// | `memory://` | this process alone |
    ///
    /// The URL that another client of the store has works too, such as `jdbc:postgresql://…` or `host=db dbname=shop`.
    /// The query takes the other keys of a store, which [`Config`] lists. In a password, write `/`, `?`, `#`
    /// and `%` as `%2F`, `%3F`, `%23` and `%25`.
    ///
    /// The store is connected to on first use, so this fails only as
    /// [`Misconfigured`](crate::ErrorKind::Misconfigured). The error names the part at fault, and never the
    /// password. It never waits, so it cannot be cancelled midway.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// let locks = leasehold::Locks::connect("memory://?namespace=shop&ttl=10s").await?;
    /// assert_eq!(locks.lock("coupon/42").await?.ttl().as_secs(), 10);
    /// # Ok(()) }
    /// ```
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder(Config::from_url(url.as_ref())?).build()
    }

    /// Makes a client of [`Config::from_env`]. It fails as [`connect`](Self::connect), and never waits either.
    pub async fn from_env() -> Result<Self> {
        Self::builder(Config::from_env()?).build()
    }

    /// Loads a TOML or YAML file with [`Config::from_file`], and makes a client of it.
    ///
    /// Stores are connected to on first use, so this fails only as
    /// [`Misconfigured`](crate::ErrorKind::Misconfigured). It never waits, so it cannot be cancelled midway.
    pub async fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder(Config::from_file(path)?).build()
    }

    /// Makes a client of a config. It fails as [`from_file`](Self::from_file), and never waits either.
    pub async fn from_config(config: &Config) -> Result<Self> {
        Self::builder(config.clone()).build()
    }

    /// Makes a client whose locks exclude within this process only, as with `backend = "memory"`. For a store
    /// that is a test's own, see [`TestStore`](crate::testing::TestStore). It fails only if no thread can be started.
    pub fn in_memory() -> Result<Self> {
        Self::builder(Config::from_toml("stores.default.backend = 'memory'")?).build()
    }

    /// Starts a client whose config may name backends from outside this crate.
    pub fn builder(config: Config) -> LocksBuilder {
        LocksBuilder::new(config)
    }
}
