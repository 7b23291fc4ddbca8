//! Tries each command that locks need, on a key that is no lock.

use std::sync::Arc;

use futures_util::future::join_all;
use leasehold_core::backend::{Endpoint, Severity};
use leasehold_core::{ErrorKind, Result};
use redis::Value;

use crate::connection::{Pool, Request};
use crate::layout::Shard;

/// In this order, any one of the last three undoes what the first two write.
const FOR_LOCKS: [&str; 12] = [
    "HSET KEY field 1",
    "HSETNX KEY field 1",
    "HGET KEY field",
    "HMGET KEY field",
    "HGETALL KEY",
    "TIME",
    "EVAL return 1 KEY",
    "EVALSHA 0000000000000000000000000000000000000000 1 KEY",
    "PUBLISH CHANNEL probe",
    "HDEL KEY field",
    "PEXPIREAT KEY 1",
    "DEL KEY",
];

pub(super) async fn findings(
    pool: &Pool,
    server: &Arc<Endpoint>,
    shard: Shard,
) -> Result<Vec<(Severity, String)>> {
    let servers = &pool.servers;
    let layout = &servers.layout;
    let key = layout.probe(shard);
    let channel = layout.channel();
    let attempt = async |words: &str| {
        let mut command = redis::Cmd::new();
        for word in words.split(' ') {
            command.arg(match word {
                "KEY" => &key,
                "CHANNEL" => &channel,
                literal => literal,
            });
        }
        pool.query::<Value>(Request::at(server, command)).await.err()
    };
    let mut needs =
        FOR_LOCKS.map(|words| (words, Severity::Error, "locks fail, or are handed over late")).to_vec();
    needs.push(("SCAN 0 COUNT 1", Severity::Warning, "locks cannot be listed"));
    needs.push((
        "HSCAN KEY 0",
        Severity::Warning,
        "a listing walks every key, and a sweep reads the whole index",
    ));
    needs.push((
        "PERSIST KEY",
        Severity::Warning,
        "marks and awaited locks expire, so a cache may evict them",
    ));
    if servers.min_replicas > 0 {
        needs.push(("WAIT 0 1", Severity::Error, "nothing is granted"));
    }
    if layout.shards() > 1 {
        needs.push(("CLUSTER SLOTS", Severity::Warning, "the client depends on the configured nodes"));
        needs.push(("ASKING", Severity::Warning, "locks are lost when their slot moves"));
    }
    let errors = join_all(needs.iter().map(|(words, ..)| attempt(words)).collect::<Vec<_>>()).await;
    let refused = needs.iter().zip(errors).filter_map(|((_, severity, effect), error)| {
        // A server may lack a command that locks can do without, and has no script of that hash.
        let counts = |kind| {
            kind == ErrorKind::Denied || kind == ErrorKind::Misconfigured && *severity == Severity::Error
        };
        error.filter(|error| counts(error.kind())).map(|error| (*severity, format!("{effect}: {error}")))
    });
    let mut findings: Vec<_> = refused.collect();

    if layout.shards() == 1 {
        let mut spanning = redis::cmd("EXISTS");
        spanning.arg(layout.probe(0)).arg(layout.probe(1));
        let error = pool.query::<Value>(Request::at(server, spanning)).await.err();
        findings.extend(error.map(|error| (Severity::Error, format!("locks fail: {error}"))));
    }
    match servers.try_subscribing(server).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
        Err(_) => findings.push((
            Severity::Error,
            format!("waiters cannot be woken; allow +subscribe +publish &{}*", layout.channels),
        )),
        Ok(()) => {}
    }
    Ok(findings)
}
