//! Redis servers, alone or replicated.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue};

use super::{field, setting};
use crate::sandbox::Launch;
use crate::site::Site;
use crate::topology::{MASTER_NAME, Shape};
use crate::{Credentials, Deployment, Member, Result, Tls};

pub(crate) fn launch(site: &Site, index: usize) -> Launch {
    let (topology, ports, folder) = (&site.topology, &site.ports[index], site.folder_of(index));
    let is_sentinel = index >= topology.data_members();
    let mut lines = vec![format!("bind 127.0.0.1\nport {}\ndir {folder:?}", ports.plain())];
    if let Some(files) = &site.certificates {
        let demand = if topology.tls == Some(Tls::Mutual) { "yes" } else { "no" };
        lines.push(format!(
            "tls-port {}\ntls-auth-clients {demand}\ntls-replication yes",
            ports.client.number
        ));
        lines.push(format!("tls-cert-file {:?}\ntls-key-file {:?}", files.server_cert, files.server_key));
        lines.push(format!("tls-ca-cert-file {:?}", files.ca_file));
    }
    if topology.auth {
        let user = if is_sentinel { Credentials::SENTINEL } else { Credentials::CLIENT };
        lines.push(format!("requirepass {}", Credentials::ADMIN.password));
        lines.push(format!("user {} on >{} ~* &* +@all", user.username, user.password));
    }
    let mut args = vec![folder.join("redis.conf").display().to_string()];
    if is_sentinel {
        lines.extend(sentinel_settings(site, index));
        args.push("--sentinel".into());
    } else {
        lines.extend(data_settings(site, index));
        args.extend(topology.args.iter().cloned());
    }
    let files = vec![("redis.conf", lines.join("\n") + "\n")];
    let program = setting("TESTBED_REDIS_SERVER", "redis-server");
    let launch = Launch { program, package: "redis-server", args, files };
    match topology.clock_ahead {
        Some((member, by)) if member == index => with_clock_ahead(launch, &folder, by),
        _ => launch,
    }
}

/// Starts the server through a shell, which first builds the library that moves its clock.
fn with_clock_ahead(mut launch: Launch, folder: &Path, by: Duration) -> Launch {
    const SCRIPT: &str = r#"cc -shared -fPIC -DSECONDS_AHEAD="$1" -o "$0/clock.so" "$0/clock.c" && shift &&
        LD_PRELOAD="$0/clock.so" exec "$@""#;
    let shell = ["-c".into(), SCRIPT.into(), folder.display().to_string(), by.as_secs().to_string()];
    launch.files.push(("clock.c", include_str!("clock_ahead.c").into()));
    let args = shell.into_iter().chain([launch.program]).chain(launch.args).collect();
    Launch { program: "sh".into(), args, ..launch }
}

fn sentinel_settings(site: &Site, index: usize) -> Vec<String> {
    let topology = &site.topology;
    let place = |member: usize| format!("{MASTER_NAME} 127.0.0.1 {}", site.ports[member].client.number);
    let mut lines = vec![format!("myid {index:040}"), format!("monitor {} 2", place(0))];
    if !topology.stock {
        lines.push(format!("down-after-milliseconds {MASTER_NAME} 1500"));
        lines.push(format!("failover-timeout {MASTER_NAME} 3000"));
    }
    lines.extend(topology.auth.then(|| format!("auth-pass {MASTER_NAME} {}", Credentials::ADMIN.password)));
    // Discovery would take up to ten seconds.
    lines.extend((1..topology.data_members()).map(|replica| format!("known-replica {}", place(replica))));
    let others = topology.entry_members().filter(|other| *other != index);
    lines.extend(others.map(|other| format!("known-sentinel {} {other:040}", place(other))));
    lines.iter().map(|line| format!("sentinel {line}")).collect()
}

fn data_settings(site: &Site, index: usize) -> Vec<String> {
    let topology = &site.topology;
    let mut lines = vec!["repl-diskless-sync-delay 0".to_owned()];
    lines.extend((!topology.stock).then(|| "save \"\"".into()));
    lines.extend(topology.durable.then(|| "appendonly yes\nappendfsync always".into()));
    lines.extend(topology.auth.then(|| format!("masterauth {}", Credentials::ADMIN.password)));
    match topology.shape {
        Shape::Redis { .. } | Shape::Sentinel { .. } if index > 0 => {
            lines.push(format!("replicaof 127.0.0.1 {}", site.ports[0].client.number));
        }
        Shape::Cluster { .. } => {
            lines.push("cluster-enabled yes".into());
            lines.push("cluster-announce-ip 127.0.0.1\ncluster-migration-barrier 100".into());
            // A replica that has replicated nothing yet is neither announced nor promoted.
            lines.push("repl-ping-replica-period 1\ncluster-replica-validity-factor 0".into());
            lines.extend((!topology.stock).then(|| "cluster-node-timeout 2000".into()));
            lines.extend(topology.tls.map(|_| "tls-cluster yes".into()));
        }
        _ => {}
    }
    lines
}

impl Member {
    /// A new connection to this Redis server or sentinel, with every right.
    pub async fn redis(&self) -> Result<MultiplexedConnection> {
        let login = if self.site.topology.auth {
            format!(":{}@", Credentials::ADMIN.password)
        } else {
            String::new()
        };
        let client = redis::Client::open(format!("redis://{login}{}", self.plain_address()))?;
        let limit = Some(Duration::from_secs(10));
        let config = AsyncConnectionConfig::new().set_connection_timeout(limit).set_response_timeout(limit);
        Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
    }

    /// Runs one Redis command, given as words separated by spaces.
    pub async fn redis_command<T: FromRedisValue>(&self, words: &str) -> Result<T> {
        let mut command = redis::Cmd::new();
        command.arg(words.split(' ').collect::<Vec<_>>());
        let reply = command.query_async(&mut self.redis().await?).await;
        reply.map_err(|error| format!("{words} on member {}: {error}", self.index()).into())
    }
}

pub(crate) async fn ping(member: &Member) -> Result<()> {
    member.redis_command("PING").await
}

pub(crate) async fn info(member: &Member, name: &str) -> Result<String> {
    field(&member.redis_command::<String>("INFO").await?, name)
}

pub(crate) async fn version(member: &Member) -> Result<String> {
    match info(member, "valkey_version").await {
        Ok(version) => Ok(format!("Valkey {version}")),
        Err(_) => Ok(format!("Redis {}", info(member, "redis_version").await?)),
    }
}

pub(crate) async fn is_primary(member: &Member) -> Result<bool> {
    Ok(info(member, "role").await? == "master")
}

/// Whether every running replica of a running primary is in step with it.
pub(crate) async fn replicates(deployment: &Deployment) -> Result<bool> {
    for member in deployment.running() {
        if is_primary(member).await? {
            continue;
        }
        let primary =
            deployment.member(deployment.site.member_at(info(member, "master_port").await?.parse()?)?);
        if !primary.is_running() {
            continue;
        }
        // After a full sync the primary streams nothing until the replica's first acknowledgement, up to a
        // second later. A published message (on a cluster, the primary's own ping) tests the stream
        // and leaves no key.
        primary.redis_command::<()>("PUBLISH testbed ping").await?;
        let sent: u64 = info(primary, "master_repl_offset").await?.parse()?;
        let linked = info(member, "master_link_status").await? == "up";
        if !linked || info(member, "slave_repl_offset").await?.parse::<u64>()? < sent.max(1) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Makes a replica log in as a user that does not exist. Unlike a proxy, this leaves the addresses that
/// sentinels and cluster nodes compare as they are.
pub(crate) async fn block_replication(replica: &Member, blocked: bool) -> Result<()> {
    let password = if blocked || replica.site.topology.auth { Credentials::ADMIN.password } else { "" };
    let user = if blocked { "nobody" } else { "" };
    replica.redis_command::<()>(&format!("CONFIG SET masteruser {user}")).await?;
    replica.redis_command::<()>(&format!("CONFIG SET masterauth {password}")).await?;
    if blocked {
        replica.redis_command::<()>("CLIENT KILL TYPE master").await?;
    }
    Ok(())
}

pub(crate) async fn keys(deployment: &Deployment, prefix: &str) -> Result<BTreeSet<String>> {
    let literal: String = prefix.chars().flat_map(|character| ['\\', character]).collect();
    let mut keys = BTreeSet::new();
    for member in deployment.running() {
        if is_primary(member).await? {
            let mut connection = member.redis().await?;
            let found: Vec<Vec<u8>> =
                redis::cmd("KEYS").arg(format!("{literal}*")).query_async(&mut connection).await?;
            keys.extend(found.iter().map(|key| String::from_utf8_lossy(key).into_owned()));
        }
    }
    Ok(keys)
}
