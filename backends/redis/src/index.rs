//! Finds a namespace's keys through the index in each shard's record, at a cost that other keys do not add to.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use leasehold_core::Result;

use crate::connection::{Pool, Request};
use crate::error::bad_cursor;
use crate::layout::{Kind, Shard};
use crate::scan::Names;
use crate::script::READ_INDEX;

/// What the index's cursors begin with. `SHARD:POSITION` follows for each unfinished shard, separated by commas.
pub(crate) const CURSOR: &str = "index=";

/// The next names that `name_of` finds in the keys of this kind, or `None` if the index cannot be relied on.
pub(crate) async fn page(
    pool: &Pool,
    kind: Kind,
    name_of: impl Fn(&str) -> Option<String>,
    cursor: Option<&str>,
    size: usize,
) -> Result<Option<Names>> {
    let layout = &pool.servers.layout;
    let places = match cursor {
        Some(cursor) => parse_cursor(cursor, layout.shards()).ok_or_else(|| bad_cursor(cursor))?,
        None => (0..layout.shards()).map(|shard| (shard, 0)).collect(),
    };
    let count = size.div_ceil(places.len()).clamp(1, 10_000);
    let read = |&(shard, position): &(Shard, u64)| {
        let mut call = READ_INDEX.call(1);
        call.arg(layout.record(shard)).arg(position).arg(layout.pattern(kind)).arg(count);
        pool.query::<Option<(u64, Vec<String>)>>(Request::script(shard, &READ_INDEX, call))
    };
    let pages = try_join_all(places.iter().map(read).collect::<Vec<_>>()).await?;

    let mut names = BTreeSet::new();
    let mut unfinished = Vec::new();
    for ((shard, _), page) in places.iter().zip(pages) {
        let Some((position, keys)) = page else { return Ok(None) };
        names.extend(keys.iter().filter_map(|key| name_of(key)));
        if position != 0 {
            unfinished.push(format!("{shard}:{position}"));
        }
    }
    let next = (!unfinished.is_empty()).then(|| format!("{CURSOR}{}", unfinished.join(",")));
    Ok(Some((names, next)))
}

fn parse_cursor(cursor: &str, shards: usize) -> Option<Vec<(Shard, u64)>> {
    let place = |text: &str| {
        let (shard, position) = text.split_once(':')?;
        Some((shard.parse().ok().filter(|shard| *shard < shards)?, position.parse().ok()?))
    };
    cursor.strip_prefix(CURSOR)?.split(',').map(place).collect()
}
