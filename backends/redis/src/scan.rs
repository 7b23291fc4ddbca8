//! Walks the keys of several servers, a page at a time.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::Endpoint;

use crate::connection::{Pool, Request};
use crate::error::bad_cursor;

/// How many `SCAN` calls a page may take to find enough names.
const SCANS_PER_PAGE: usize = 16;
/// How many keys of each server a glance looks at.
const GLANCE: usize = 1000;

/// The names of a page, and the cursor of the next.
pub(crate) type Names = (BTreeSet<String>, Option<String>);

pub(crate) fn distinct(mut servers: Vec<Arc<Endpoint>>) -> Vec<Arc<Endpoint>> {
    servers.sort_by(|left, right| (&left.host, left.port).cmp(&(&right.host, right.port)));
    servers.dedup();
    servers
}

/// The next names that `name_of` finds in keys of this pattern.
///
/// A cursor is `OWNERS:SERVER:POSITION`: a hash of `owners`, a server's index, and its own cursor. A walk starts
/// over when the owners change.
pub(crate) async fn walk(
    pool: &Pool,
    owners: &[Arc<Endpoint>],
    pattern: &str,
    name_of: impl Fn(&str) -> Option<String>,
    cursor: Option<&str>,
    size: usize,
) -> Result<Names> {
    let stamp = BuildHasherDefault::<DefaultHasher>::default().hash_one(owners);
    let (mut index, mut position) = match cursor.map(parse_cursor).transpose()? {
        Some((stamped, index, position)) if stamped == stamp => (index, position),
        _ => (0, 0),
    };
    let servers = distinct(owners.to_vec());
    let mut names = BTreeSet::new();
    for _ in 0..SCANS_PER_PAGE {
        let Some(server) = servers.get(index).filter(|_| names.len() < size.max(1)) else { break };
        let (next, keys) = scan(pool, server, position, pattern, size.clamp(1, 10_000)).await?;
        names.extend(keys.iter().filter_map(|key| name_of(key)));
        position = next;
        if position == 0 {
            index += 1;
        }
    }
    Ok((names, (index < servers.len()).then(|| format!("{stamp}:{index}:{position}"))))
}

/// The keys of this pattern that one `SCAN` of each server finds, and whether those are all.
pub(crate) async fn glance(
    pool: &Pool,
    owners: &[Arc<Endpoint>],
    pattern: &str,
) -> Result<(Vec<String>, bool)> {
    let mut found = Vec::new();
    let mut is_whole = true;
    for server in distinct(owners.to_vec()) {
        let (next, keys) = scan(pool, &server, 0, pattern, GLANCE).await?;
        found.extend(keys);
        is_whole &= next == 0;
    }
    Ok((found, is_whole))
}

/// Keys that are not text are left out.
async fn scan(
    pool: &Pool,
    server: &Arc<Endpoint>,
    position: u64,
    pattern: &str,
    count: usize,
) -> Result<(u64, Vec<String>)> {
    let mut command = redis::cmd("SCAN");
    command.arg(position).arg("MATCH").arg(pattern).arg("COUNT").arg(count);
    let (next, keys): (u64, Vec<Vec<u8>>) = pool.query(Request::at(server, command)).await?;
    Ok((next, keys.into_iter().filter_map(|key| String::from_utf8(key).ok()).collect()))
}

fn parse_cursor(cursor: &str) -> Result<(u64, usize, u64)> {
    let mut parts = cursor.splitn(3, ':');
    let mut parse =
        || Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?));
    parse().ok_or_else(|| bad_cursor(cursor))
}
