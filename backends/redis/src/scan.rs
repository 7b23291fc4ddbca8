//! Walks the keys of several servers, a page at a time.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use leasehold_core::backend::Endpoint;
use leasehold_core::{Error, ErrorKind, Result};

use crate::connection::{Pool, Request};

/// How many `SCAN` calls a page may take to find enough names.
const SCANS_PER_PAGE: usize = 16;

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
    let (servers, mut names) = (distinct(owners.to_vec()), BTreeSet::new());
    for _ in 0..SCANS_PER_PAGE {
        let Some(server) = servers.get(index).filter(|_| names.len() < size.max(1)) else { break };
        let mut command = redis::cmd("SCAN");
        command.arg(position).arg("MATCH").arg(pattern).arg("COUNT").arg(size.clamp(1, 10_000));
        let keys: Vec<Vec<u8>>;
        (position, keys) = pool.query(Request::at(server, command)).await?;
        names.extend(keys.iter().filter_map(|key| name_of(str::from_utf8(key).ok()?)));
        index += usize::from(position == 0);
    }
    Ok((names, (index < servers.len()).then(|| format!("{stamp}:{index}:{position}"))))
}

fn parse_cursor(cursor: &str) -> Result<(u64, usize, u64)> {
    let mut parts = cursor.splitn(3, ':');
    let mut parse =
        || Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?));
    parse().ok_or_else(|| Error::new(ErrorKind::InvalidInput, format_args!("{cursor:?} is no cursor")))
}
