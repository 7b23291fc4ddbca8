//! Reads the server settings that endanger locks.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use leasehold_core::backend::{Diagnosis, Endpoint, Finding, Severity};
use leasehold_core::{ErrorKind, Result};
use redis::InfoDict;

use crate::connection::{Pool, Request};
use crate::inspect::{distinct, owners};

/// Examines every primary of the keyspace.
pub(crate) async fn diagnose(pool: &Pool) -> Result<Diagnosis> {
    let servers = distinct(owners(pool).await?);
    let examinations: Vec<_> = servers.iter().map(|server| examine(pool, server)).collect();
    Ok(merge(try_join_all(examinations).await?))
}

/// One report of several servers.
pub(crate) fn merge(diagnoses: Vec<Diagnosis>) -> Diagnosis {
    let mut versions: Vec<_> = diagnoses.iter().filter_map(|diagnosis| diagnosis.version.clone()).collect();
    versions.sort();
    versions.dedup();
    let mut merged = Diagnosis::default();
    merged.version = (!versions.is_empty()).then(|| versions.join(", "));
    merged.findings = diagnoses.into_iter().flat_map(|diagnosis| diagnosis.findings).collect();
    merged
}

async fn examine(pool: &Pool, server: &Arc<Endpoint>) -> Result<Diagnosis> {
    let servers = &pool.servers;
    let mut diagnosis = Diagnosis::default();
    let mut findings = Vec::new();
    match readable(pool.query::<InfoDict>(Request::at(server, redis::cmd("INFO"))).await)? {
        Some(info) => {
            let version = |key, product| info.get::<String>(key).map(|number| format!("{product} {number}"));
            diagnosis.version =
                version("valkey_version", "Valkey").or_else(|| version("redis_version", "Redis"));
            let mut command = redis::cmd("CONFIG");
            command.arg("GET").arg("appendfsync");
            let config: Option<HashMap<String, String>> =
                readable(pool.query(Request::at(server, command)).await)?;
            let fsync = config.and_then(|mut config| config.remove("appendfsync"));
            let in_cluster = servers.layout.shards() > 1;
            findings.extend(role(&info, in_cluster));
            findings.extend(eviction(&info));
            findings.extend(persistence(&info, fsync.as_deref()));
            findings.extend(replicas(&info, servers.min_replicas));
        }
        None => findings.push((
            Severity::Unknown,
            "INFO may not be read, so the version, eviction policy, persistence and replicas are unknown"
                .into(),
        )),
    }
    if readable(servers.try_subscribing(server).await)?.is_none() {
        let channels = &servers.layout.channels;
        findings.push((
            Severity::Error,
            format!("waiters cannot be woken; allow +subscribe +publish &{channels}*"),
        ));
    }
    let finding = |(severity, message)| Finding::new(severity, format!("{server}: {message}"));
    diagnosis.findings = findings.into_iter().map(finding).collect();
    Ok(diagnosis)
}

/// `None` for what the user may not read, or the server does not offer.
fn readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        result => Ok(result.ok()),
    }
}

type Remark = Option<(Severity, String)>;

fn role(info: &InfoDict, in_cluster: bool) -> Remark {
    let (severity, message) = match info.get::<u8>("cluster_enabled") {
        _ if info.get::<String>("role").is_some_and(|role| role != "master") => {
            (Severity::Error, "it is a replica and grants nothing; name the primary")
        }
        Some(1) if !in_cluster => (Severity::Error, "it is a node of a cluster; set mode = \"cluster\""),
        Some(0) if in_cluster => (Severity::Error, "it is no node of a cluster; change mode"),
        _ => return None,
    };
    Some((severity, message.into()))
}

fn eviction(info: &InfoDict) -> Remark {
    let Some(policy) = info.get::<String>("maxmemory_policy") else {
        return Some((Severity::Unknown, "the eviction policy is unknown; it must be noeviction".into()));
    };
    let when =
        if info.get::<u64>("maxmemory") == Some(0) { "once maxmemory is set" } else { "when memory is full" };
    (policy != "noeviction").then(|| {
        let message =
            format!("the eviction policy {policy} evicts held locks {when}; set maxmemory-policy noeviction");
        (Severity::Warning, message)
    })
}

fn persistence(info: &InfoDict, fsync: Option<&str>) -> Remark {
    const CURE: &str = "set appendonly yes and appendfsync always";
    Some(match (info.get::<u8>("aof_enabled"), fsync) {
        (Some(1), Some("always")) => return None,
        (Some(1), Some(fsync)) => (
            Severity::Warning,
            format!("with appendfsync {fsync}, a power loss forgets the latest grants; {CURE}"),
        ),
        (Some(0), _) => (
            Severity::Warning,
            format!("without persistence of each write, a restart forgets held locks; {CURE}"),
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
            if wanted == 0 { Severity::Warning } else { Severity::Note },
            format!(
                "grants wait for {wanted} of {count} replicas, so a failover can forget one and grant it again; \
                 raise min_replicas, and check fencing tokens"
            ),
        ),
        _ => return None,
    })
}
