//! Lists claims. Keys are matched by the namespace's pattern alone, and names are compared here.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use futures_util::future::try_join_all;
use leasehold_core::backend::{Endpoint, Limit, Page, Scan, StoredClaim, StoredQueue};
use leasehold_core::{Error, ErrorKind, Result};

use crate::connection::{Pool, Request};
use crate::error::slot_is_moving;
use crate::layout::Shard;
use crate::script::INSPECT;

/// How many `SCAN` calls a page may take to find enough names.
const SCANS_PER_PAGE: usize = 16;

pub(crate) async fn inspect(pool: &Pool, scan: &Scan) -> Result<Page> {
    let (names, next) = match scan {
        Scan::Name(name) => (BTreeSet::from([name.clone()]), None),
        Scan::Prefix { prefix, cursor, size, .. } => page(pool, prefix, cursor.as_deref(), *size).await?,
        other => return Err(other.unsupported()),
    };
    Ok(Page::new(read(pool, &names).await?, next))
}

/// The server of a shard. It fails while the slot is moving, as its keys could slip past a scan.
pub(crate) async fn owner(pool: &Pool, shard: Shard) -> Result<Arc<Endpoint>> {
    // Neither end of a move serves two keys of which one is missing.
    let mut command = redis::cmd("EXISTS");
    command.arg(pool.servers.layout.record(shard)).arg(pool.servers.layout.nothing(shard));
    let reply = pool.send(Request::command(shard, command), pool.servers.request_timeout).await?;
    reply.map(|reply| reply.server).ok_or_else(slot_is_moving)
}

pub(crate) async fn owners(pool: &Pool) -> Result<Vec<Arc<Endpoint>>> {
    try_join_all((0..pool.servers.layout.shards()).map(|shard| owner(pool, shard))).await
}

pub(crate) fn distinct(mut servers: Vec<Arc<Endpoint>>) -> Vec<Arc<Endpoint>> {
    servers.sort_by(|left, right| (&left.host, left.port).cmp(&(&right.host, right.port)));
    servers.dedup();
    servers
}

/// A cursor is `OWNERS:SERVER:POSITION`: a hash of who owns the shards, a server's index, and its own cursor.
/// A scan starts over when the owners change.
async fn page(
    pool: &Pool,
    prefix: &str,
    cursor: Option<&str>,
    size: usize,
) -> Result<(BTreeSet<String>, Option<String>)> {
    let before = owners(pool).await?;
    let stamp = BuildHasherDefault::<DefaultHasher>::default().hash_one(&before);
    let (mut index, mut position) = match cursor.map(parse_cursor).transpose()? {
        Some((stamped, index, position)) if stamped == stamp => (index, position),
        _ => (0, 0),
    };
    let (servers, mut names) = (distinct(before.clone()), BTreeSet::new());
    for _ in 0..SCANS_PER_PAGE {
        let Some(server) = servers.get(index).filter(|_| names.len() < size.max(1)) else { break };
        position = scan(pool, server, position, prefix, size, &mut names).await?;
        index += usize::from(position == 0);
    }
    if owners(pool).await? != before {
        return Err(slot_is_moving());
    }
    Ok((names, (index < servers.len()).then(|| format!("{stamp}:{index}:{position}"))))
}

fn parse_cursor(cursor: &str) -> Result<(u64, usize, u64)> {
    let mut parts = cursor.splitn(3, ':');
    let mut parse =
        || Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?));
    parse().ok_or_else(|| Error::new(ErrorKind::InvalidInput, format_args!("{cursor:?} is no cursor")))
}

/// One `SCAN`. Adds the names with the prefix, and returns the next position, which is 0 at the end.
pub(crate) async fn scan(
    pool: &Pool,
    server: &Arc<Endpoint>,
    position: u64,
    prefix: &str,
    size: usize,
    names: &mut BTreeSet<String>,
) -> Result<u64> {
    let layout = &pool.servers.layout;
    let mut command = redis::cmd("SCAN");
    command.arg(position).arg("MATCH").arg(layout.all_locks()).arg("COUNT").arg(size.clamp(1, 10_000));
    let (position, keys): (u64, Vec<Vec<u8>>) = pool.query(Request::at(server, command)).await?;
    let found = keys.iter().filter_map(|key| layout.name_of(str::from_utf8(key).ok()?));
    names.extend(found.filter(|name| name.starts_with(prefix)));
    Ok(position)
}

/// The queues of those names that have a claim.
async fn read(pool: &Pool, names: &BTreeSet<String>) -> Result<Vec<StoredQueue>> {
    let mut shards = BTreeMap::<Shard, Vec<&str>>::new();
    for name in names {
        shards.entry(pool.servers.layout.shard(name)).or_default().push(name);
    }
    let reads: Vec<_> = shards.iter().map(|(shard, names)| read_shard(pool, *shard, names)).collect();
    Ok(try_join_all(reads).await?.into_iter().flatten().filter(|queue| !queue.claims.is_empty()).collect())
}

async fn read_shard(pool: &Pool, shard: Shard, names: &[&str]) -> Result<Vec<StoredQueue>> {
    let queue = |(name, claims): (&&str, Vec<Listed>)| {
        let mut claims: Vec<_> = claims.into_iter().map(|listed| listed.claim).collect();
        claims.sort_by_key(|claim| claim.sequence);
        StoredQueue::new((*name).to_owned(), claims)
    };
    Ok(names.iter().zip(list(pool, shard, names).await?).map(queue).collect())
}

/// A claim as one server has it.
pub(crate) struct Listed {
    pub(crate) claim: StoredClaim,
    /// On a Redlock node, whether a grant or a renewal has counted on it.
    pub(crate) counted: bool,
}

/// The claims of each name, in no order.
pub(crate) async fn list(pool: &Pool, shard: Shard, names: &[impl AsRef<str>]) -> Result<Vec<Vec<Listed>>> {
    type Fields = (String, u64, u32, String, bool);
    let mut call = INSPECT.call(names.len());
    for name in names {
        call.arg(pool.servers.layout.lock(name.as_ref()));
    }
    let locks: Vec<Vec<Fields>> = pool.query(Request::script(shard, &INSPECT, call)).await?;
    let listed = |(id, sequence, limit, details, counted): Fields| {
        Ok(Listed {
            claim: StoredClaim::new(id.parse()?, Limit::from_stored(limit), sequence, details),
            counted,
        })
    };
    locks.into_iter().map(|claims| claims.into_iter().map(listed).collect()).collect()
}
