//! Lists claims. Keys are matched by the namespace's pattern alone, and names are compared here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use leasehold_core::backend::{Endpoint, Page, Scan, StoredQueue};
use leasehold_core::{Error, Result};
use redis::Value;

use crate::connection::{Pool, Request};
use crate::error::slot_is_moving;
use crate::index;
use crate::layout::{Kind, Shard};
use crate::scan::{Names, glance, walk};
use crate::script::INSPECT;
use crate::stored::StoredLock;

pub(crate) async fn inspect(pool: &Pool, scan: &Scan) -> Result<Page> {
    let (names, next) = names(pool, Kind::Lock, scan).await?;
    let mut page = Page::new(Vec::new(), next);
    for (name, lock) in read(pool, Kind::Lock, &names, StoredLock::parse).await? {
        match lock {
            Some(lock) if lock.claims.is_empty() => {}
            Some(lock) => page.queues.push(StoredQueue::new(name, lock.claims)),
            None => page.strays.push(pool.servers.layout.key(Kind::Lock, &name)),
        }
    }
    Ok(page)
}

pub(crate) async fn names(pool: &Pool, kind: Kind, scan: &Scan) -> Result<Names> {
    match scan {
        Scan::Name(name) => Ok((BTreeSet::from([name.clone()]), None)),
        Scan::Prefix { prefix, cursor, size, .. } => page(pool, kind, prefix, cursor.as_deref(), *size).await,
        other => Err(other.unsupported()),
    }
}

/// A small database is scanned at once, which also shows keys that no client wrote. A large one is scanned only if the
/// index cannot be relied on.
pub(crate) async fn page(
    pool: &Pool,
    kind: Kind,
    prefix: &str,
    cursor: Option<&str>,
    size: usize,
) -> Result<Names> {
    let layout = &pool.servers.layout;
    let name_of = |key: &str| layout.name_of(kind, key).filter(|name| name.starts_with(prefix));
    if cursor.is_some_and(|cursor| cursor.starts_with(index::CURSOR)) {
        let names = index::page(pool, kind, name_of, cursor, size).await?;
        return names
            .ok_or_else(|| Error::unavailable("the login has lost its right to HSCAN during the listing"));
    }

    let pattern = layout.pattern(kind);
    let before = owners(pool).await?;
    let mut scanned = None;
    if cursor.is_none() {
        let (keys, is_whole) = glance(pool, &before, &pattern).await?;
        if is_whole {
            scanned = Some((keys.iter().filter_map(|key| name_of(key)).collect(), None));
        } else if let Some(names) = index::page(pool, kind, name_of, None, size).await? {
            return Ok(names);
        }
    }
    let scanned = match scanned {
        Some(names) => names,
        None => walk(pool, &before, &pattern, name_of, cursor, size).await?,
    };
    if owners(pool).await? == before { Ok(scanned) } else { Err(slot_is_moving()) }
}

/// The server of each shard. It fails while a slot is moving, as its keys could slip past a scan.
pub(crate) async fn owners(pool: &Pool) -> Result<Vec<Arc<Endpoint>>> {
    let layout = &pool.servers.layout;
    let owner = |shard| async move {
        // Neither end of a move serves two keys of which one is missing.
        let mut command = redis::cmd("EXISTS");
        command.arg(layout.record(shard)).arg(layout.nothing(shard));
        Ok::<_, Error>(pool.counted(Request::command(shard, command)).await?.connection.server.clone())
    };
    try_join_all((0..layout.shards()).map(owner)).await
}

/// What `parse` makes of each name's hash, given the server's time in milliseconds.
pub(crate) async fn read<T>(
    pool: &Pool,
    kind: Kind,
    names: &BTreeSet<String>,
    parse: fn(Value, u64) -> T,
) -> Result<BTreeMap<String, T>> {
    let layout = &pool.servers.layout;
    let mut shards = BTreeMap::<Shard, Vec<String>>::new();
    for name in names {
        shards.entry(layout.shard(name)).or_default().push(name.clone());
    }
    let mut requests = Vec::new();
    for (shard, names) in &shards {
        let mut call = INSPECT.call(names.len());
        call.arg(names.iter().map(|name| layout.key(kind, name)).collect::<Vec<_>>());
        requests.push(pool.query::<(u64, Vec<Value>)>(Request::script(*shard, &INSPECT, call)));
    }
    let mut found = BTreeMap::new();
    for ((now, hashes), names) in try_join_all(requests).await?.into_iter().zip(shards.into_values()) {
        found.extend(names.into_iter().zip(hashes.into_iter().map(|hash| parse(hash, now))));
    }
    Ok(found)
}
