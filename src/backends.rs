//! The backends that come with this crate, each behind its feature.

use std::sync::Arc;

use leasehold_memory::{MemoryBackend, MemoryStore};

use crate::Result;
use crate::backend::{LockBackend, Runtime, Settings};

type Open = fn(Settings, Runtime) -> Result<Arc<dyn LockBackend>>;

/// Takes the values of `protocol` and `key`.
type OpenProtocol = fn(Settings, Runtime, &str, &str) -> Result<Arc<dyn LockBackend>>;

/// The backends of this build that can hold locks the way another library does.
pub(crate) const PROTOCOLS: &[(&str, OpenProtocol)] = &[
    #[cfg(feature = "redis")]
    ("redis", leasehold_redis::protocol),
    #[cfg(feature = "etcd")]
    ("etcd", leasehold_etcd::protocol),
    #[cfg(feature = "zookeeper")]
    ("zookeeper", leasehold_zookeeper::protocol),
];

/// What a config may say of a backend, whether or not this build has it.
pub(crate) struct BuiltIn {
    /// The value of `backend`, and the cargo feature.
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    /// Its own keys, which it reads with [`Settings::options`].
    pub(crate) keys: &'static [&'static str],
    pub(crate) dialect: Dialect,
}

/// How a backend's endpoints and login are usually written.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(crate) port: Option<u16>,
    /// The URL schemes without TLS.
    pub(crate) plain: &'static [&'static str],
    /// Those with it.
    pub(crate) secure: &'static [&'static str],
    /// Whether a username is of no use without a password.
    pub(crate) needs_password: bool,
}

impl Dialect {
    /// Any other scheme might mean TLS, and the backend would not learn of it.
    pub(crate) const OUTSIDE: Self =
        Self { port: None, plain: &["tcp", "http"], secure: &["tcp+tls", "https"], needs_password: false };

    /// Whether a scheme means TLS, if it is one of these.
    pub(crate) fn uses_tls(&self, scheme: &str) -> Option<bool> {
        let among = |schemes: &[&str]| schemes.iter().any(|known| known.eq_ignore_ascii_case(scheme));
        (among(self.plain) || among(self.secure)).then(|| among(self.secure))
    }

    const fn new(port: u16, plain: &'static [&'static str], secure: &'static [&'static str]) -> Self {
        Self { port: Some(port), plain, secure, needs_password: true }
    }
}

pub(crate) const BUILT_IN: &[BuiltIn] = &[
    BuiltIn { name: "memory", title: "memory", keys: &[], dialect: Dialect::OUTSIDE },
    BuiltIn {
        name: "redis",
        title: "Redis",
        keys: &["mode", "master_name", "min_replicas", "sentinel_username", "sentinel_password"],
        dialect: Dialect::new(6379, &["redis", "valkey"], &["rediss", "valkeys"]),
    },
    BuiltIn {
        name: "etcd",
        title: "etcd",
        keys: &[],
        dialect: Dialect::new(2379, &["etcd", "http"], &["etcds", "https"]),
    },
    BuiltIn {
        name: "zookeeper",
        title: "ZooKeeper",
        keys: &["auth"],
        dialect: Dialect::new(2181, &["zk", "zookeeper", "tcp"], &["zk+tls", "tcp+tls"]),
    },
    BuiltIn {
        name: "postgres",
        title: "PostgreSQL",
        keys: &[
            "failover",
            "listen_endpoints",
            "application_name",
            "channel_binding",
            "connect_timeout",
            "options",
            "sslmode",
            "target_session_attrs",
        ],
        dialect: Dialect { needs_password: false, ..Dialect::new(5432, &["postgres", "postgresql"], &[]) },
    },
];

pub(crate) fn find(name: &str) -> Option<&'static BuiltIn> {
    BUILT_IN.iter().find(|backend| backend.name == name)
}

impl BuiltIn {
    /// How it is made, if this build has it.
    pub(crate) fn open(&self) -> Option<Open> {
        Some(match self.name {
            "memory" => |settings, runtime| {
                let scratch = settings.scratch.map(|id| format!("\0{id}")).unwrap_or_default();
                let store = MemoryStore::of_namespace(&(settings.namespace + &scratch));
                Ok(Arc::new(MemoryBackend::new(store, settings.ttl, runtime)))
            },
            #[cfg(feature = "redis")]
            "redis" => leasehold_redis::open,
            #[cfg(feature = "etcd")]
            "etcd" => |settings, runtime| Ok(Arc::new(leasehold_etcd::EtcdBackend::new(settings, runtime)?)),
            #[cfg(feature = "zookeeper")]
            "zookeeper" => |settings, runtime| {
                Ok(Arc::new(leasehold_zookeeper::ZooKeeperBackend::new(settings, runtime)?))
            },
            #[cfg(feature = "postgres")]
            "postgres" => {
                |settings, runtime| Ok(Arc::new(leasehold_postgres::PostgresBackend::new(settings, runtime)?))
            }
            _ => return None,
        })
    }
}
