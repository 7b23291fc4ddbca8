//! The backends that come with this crate, each behind its feature.

use std::sync::Arc;

use leasehold_memory::{MemoryBackend, MemoryStore};

use crate::backend::{LockBackend, Runtime, Settings};
use crate::config::{Fault, StoreTable};

pub(crate) fn built_in(
    store: &StoreTable,
    settings: Settings,
    runtime: Runtime,
) -> Result<Arc<dyn LockBackend>, Fault> {
    let lacks = |key, feature: &str| {
        Fault::at(
            key,
            format_args!(
                "this build has no {feature}; turn on the `{feature}` feature of the leasehold crate"
            ),
        )
    };
    Ok(match store.backend() {
        "memory" => Arc::new(MemoryBackend::new(
            MemoryStore::of_namespace(&settings.namespace),
            settings.ttl,
            runtime,
        )),
        "redis" | "etcd" | "zookeeper" if settings.tls.is_some() && !cfg!(feature = "tls") => {
            return Err(lacks("tls", "tls"));
        }
        #[cfg(feature = "redis")]
        "redis" => Arc::new(leasehold_redis::RedisBackend::new(settings, store.redis_options(), runtime)?),
        #[cfg(feature = "etcd")]
        "etcd" => Arc::new(leasehold_etcd::EtcdBackend::new(settings, runtime)?),
        #[cfg(feature = "zookeeper")]
        "zookeeper" => Arc::new(leasehold_zookeeper::ZooKeeperBackend::new(settings, runtime)?),
        other if ["redis", "etcd", "zookeeper"].contains(&other) => return Err(lacks("backend", other)),
        other => {
            let cause =
                format_args!("there is no backend {other:?}; choose memory, redis, etcd or zookeeper");
            return Err(Fault::at("backend", cause));
        }
    })
}
