//! Reads the server settings that endanger locks.

use std::collections::HashMap;
use std::sync::Arc;

use leasehold_core::backend::{Endpoint, Severity};
use redis::InfoDict;

use crate::connection::{Pool, Request};
use crate::error::evicts_locks;

/// The server's version, and what it should change. Managed services refuse `INFO` and `CONFIG` in any words.
pub(super) async fn findings(
    pool: &Pool,
    server: &Arc<Endpoint>,
) -> (Option<String>, Vec<(Severity, String)>) {
    let Ok(info) = pool.query::<InfoDict>(Request::at(server, redis::cmd("INFO"))).await else {
        let gap = "INFO may not be read, so a failover or a restart from a snapshot can go unnoticed, and the \
                   version, eviction policy, persistence and replicas are unknown; allow +info";
        return (None, vec![(Severity::Unknown, gap.into())]);
    };
    let version = |key, product| info.get::<String>(key).map(|number| format!("{product} {number}"));
    let fsync = setting(pool, server, "appendfsync").await;
    let is_cluster_node = info.get::<u8>("cluster_enabled") == Some(1);
    let hides_timeout = is_cluster_node && setting(pool, server, "cluster-node-timeout").await.is_none();
    let timeout_gap = "cluster-node-timeout may not be read, so the pause after a failover takes it for 15 s; if it \
                       is longer, allow +config|get";
    let remarks = [
        age(&info),
        role(&info, pool.servers.layout.shards() > 1),
        identity(&info),
        hides_timeout.then(|| (Severity::Unknown, timeout_gap.into())),
        eviction(&info, pool.servers.prevents_loss()),
        persistence(&info, fsync.as_deref()),
        replicas(&info, pool.servers.min_replicas),
    ];
    (
        version("valkey_version", "Valkey").or_else(|| version("redis_version", "Redis")),
        remarks.into_iter().flatten().collect(),
    )
}

async fn setting(pool: &Pool, server: &Arc<Endpoint>, name: &str) -> Option<String> {
    let mut command = redis::cmd("CONFIG");
    command.arg("GET").arg(name);
    pool.query::<HashMap<String, String>>(Request::at(server, command)).await.ok()?.remove(name)
}

type Remark = Option<(Severity, String)>;

fn age(info: &InfoDict) -> Remark {
    let major: u32 = info.get::<String>("redis_version")?.split('.').next()?.parse().ok()?;
    (major < 6).then(|| (Severity::Error, "it is older than Redis 6.0; upgrade it".into()))
}

fn role(info: &InfoDict, in_cluster: bool) -> Remark {
    let (severity, message) = match info.get::<u8>("cluster_enabled") {
        _ if info.get::<String>("role").is_some_and(|role| role != "master") => {
            (Severity::Error, "it is a replica and grants nothing; name the primary")
        }
        Some(1) if !in_cluster => (Severity::Error, "it is a node of a cluster; set mode = \"cluster\""),
        Some(0) if in_cluster => (
            Severity::Note,
            "it is no node of a cluster, so mode = \"cluster\" is needed only if it shards its keys",
        ),
        _ => return None,
    };
    Some((severity, message.into()))
}

fn identity(info: &InfoDict) -> Remark {
    let gap = "INFO names no run_id, so a failover or a restart from a snapshot can go unnoticed";
    (!info.contains_key(&"run_id")).then(|| (Severity::Unknown, gap.into()))
}

fn eviction(info: &InfoDict, is_refused: bool) -> Remark {
    let Some(policy) = info.get::<String>("maxmemory_policy") else {
        return Some((
            Severity::Unknown,
            "the eviction policy is unknown; it must not be an allkeys one".into(),
        ));
    };
    if !policy.starts_with("allkeys") {
        None
    } else if info.get::<u64>("maxmemory") == Some(0) {
        Some((Severity::Warning, format!("once maxmemory is set: {}", evicts_locks(&policy))))
    } else {
        Some((if is_refused { Severity::Error } else { Severity::Warning }, evicts_locks(&policy)))
    }
}

fn persistence(info: &InfoDict, fsync: Option<&str>) -> Remark {
    const CURE: &str = "set appendonly yes and appendfsync always";
    Some(match (info.get::<u8>("aof_enabled"), fsync) {
        (Some(1), Some("always")) => return None,
        (Some(1), Some(fsync)) => (
            Severity::Note,
            format!("with appendfsync {fsync}, a restart pauses grants for a ttl; to avoid that, {CURE}"),
        ),
        (Some(0), _) => (
            Severity::Warning,
            format!(
                "a restart forgets held locks, and if it comes back empty, a new client cannot tell; {CURE}"
            ),
        ),
        _ => (Severity::Unknown, format!("its persistence settings may not be read; to be safe, {CURE}")),
    })
}

fn replicas(info: &InfoDict, wanted: u32) -> Remark {
    Some(match info.get::<u32>("connected_slaves")? {
        0 if wanted == 0 => return None,
        count if count < wanted => (
            Severity::Error,
            format!("{count} replicas are connected and min_replicas is {wanted}, so nothing is granted"),
        ),
        count if wanted < count => (
            Severity::Note,
            format!(
                "grants wait for {wanted} of {count} replicas, so a failover can cost a holder its lock; raise min_replicas"
            ),
        ),
        _ => return None,
    })
}
