//! The namespace's record.
//!
//! The first shard has the original. On a cluster each further shard has a copy, which its acquires check. A copy or an
//! original that is missing beside the others shows that a node has lost its data. So it is put back only with a new
//! version whose `lost` is set, which no client can use without reading that.

use futures_util::future::{join_all, try_join_all};
use leasehold_core::backend::Record;
use leasehold_core::{Error, Result};

use crate::connection::{Effect, Pool, Request};
use crate::error::{corrupt, decode, slot_is_moving};
use crate::layout::Shard;
use crate::script::{COPY_RECORD, WRITE_RECORD};
use crate::sweep::sweep_all;

const ORIGINAL: Shard = 0;

/// A record with what Redis keeps beside it.
pub(crate) struct Stored {
    pub(crate) record: Record,
    /// On a node of Redlock, the ballot that it was accepted in.
    pub(crate) ballot: Option<u64>,
    /// The version that was written when a part of it was last found missing.
    pub(crate) lost: Option<u64>,
    /// Every shard has had a copy.
    copied: bool,
}

/// A write of the original.
#[derive(Clone, Copy, Default)]
struct Change<'a> {
    expected: Option<u64>,
    text: &'a str,
    /// The new version must exceed this.
    above: u64,
    is_after_loss: bool,
}

pub(crate) async fn read(pool: &Pool) -> Result<Option<Stored>> {
    read_shard(pool, ORIGINAL).await
}

async fn read_shard(pool: &Pool, shard: Shard) -> Result<Option<Stored>> {
    let key = pool.servers.layout.record(shard);
    let mut command = redis::cmd("HMGET");
    command.arg(key).arg(&["version", "text", "ballot", "lost", "copied"]);
    match redis::from_redis_value(pool.query(Request::command(shard, command)).await?) {
        Ok((Some(version), Some::<String>(text), ballot, lost, copied)) => {
            Ok(Some(Stored { record: Record::new(version, text), ballot, lost, copied }))
        }
        Ok((None, ..)) => Ok(None),
        _ => Err(corrupt(key)),
    }
}

pub(crate) async fn write(pool: &Pool, expected: Option<u64>, text: &str) -> Result<bool> {
    if expected.is_none()
        && let Some(copy) = newest_copy(pool).await
    {
        let restoration = Change { expected, text: &copy.text, above: copy.version, is_after_loss: true };
        return replace_everywhere(pool, restoration).await.map(|_| false);
    }
    replace_everywhere(pool, Change { expected, text, ..Change::default() }).await
}

/// Updates a shard's copy, which may lag after a write that broke off. Returns whether it is at `version` now.
pub(crate) async fn repair(pool: &Pool, shard: Shard, version: u64) -> Result<bool> {
    if shard == ORIGINAL {
        return Ok(false);
    }
    let Some(original) = read(pool).await?.filter(|it| it.record.version == version) else {
        return Ok(false);
    };
    let found = copy(pool, shard, &original.record, !original.copied).await?;
    if found != version {
        let text = &original.record.text;
        let change = Change { expected: Some(version), text, above: found, is_after_loss: found == 0 };
        replace_everywhere(pool, change).await?;
    }
    Ok(found == version)
}

/// The original goes last, or it would be put back from a copy.
pub(crate) async fn erase(pool: &Pool) -> Result<()> {
    let erase = |shard| async move {
        sweep_all(pool, shard).await?;
        let mut command = redis::cmd("DEL");
        command.arg(pool.servers.layout.record(shard));
        pool.query::<()>(Request::command(shard, command)).await
    };
    try_join_all((ORIGINAL + 1..pool.servers.layout.shards()).map(erase)).await?;
    erase(ORIGINAL).await
}

async fn newest_copy(pool: &Pool) -> Option<Record> {
    let copies =
        join_all((ORIGINAL + 1..pool.servers.layout.shards()).map(|shard| read_shard(pool, shard))).await;
    copies.into_iter().filter_map(|copy| Some(copy.ok()??.record)).max_by_key(|record| record.version)
}

/// Returns whether the original was replaced, and only once no copy is older than it.
async fn replace_everywhere(pool: &Pool, mut change: Change<'_>) -> Result<bool> {
    let mut is_replaced = false;
    while let Some((version, copied)) = replace(pool, change).await? {
        is_replaced = true;
        let record = Record::new(version, change.text);
        let may_create = !copied || change.is_after_loss;
        let copies =
            (ORIGINAL + 1..pool.servers.layout.shards()).map(|shard| copy(pool, shard, &record, may_create));
        // Every node that can be reached gets its copies, also if another cannot.
        let found: Vec<u64> = join_all(copies).await.into_iter().collect::<Result<_>>()?;
        if found.iter().all(|found| *found == version) {
            if !copied && !found.is_empty() {
                let mut command = redis::cmd("HSET");
                command.arg(pool.servers.layout.record(ORIGINAL)).arg("copied").arg(1);
                pool.query::<()>(Request::command(ORIGINAL, command)).await?;
            }
            break;
        }
        // A copy is missing, or is ahead. If that is by a later write, the next one here fails. Otherwise the copy
        // has outlived a later original.
        let above = found.iter().copied().fold(version, u64::max);
        change =
            Change { expected: Some(version), text: change.text, above, is_after_loss: found.contains(&0) };
    }
    Ok(is_replaced)
}

/// The new version, and whether every shard has had a copy.
async fn replace(pool: &Pool, change: Change<'_>) -> Result<Option<(u64, bool)>> {
    let mut call = WRITE_RECORD.call(1);
    call.arg(pool.servers.layout.record(ORIGINAL));
    call.arg(change.expected.map(|version| version.to_string()).unwrap_or_default());
    call.arg(change.text).arg(change.above).arg(change.is_after_loss);
    let request = Request::script(ORIGINAL, &WRITE_RECORD, call).with(Effect::Binding);
    let reply = pool.send(request, pool.servers.request_timeout).await?.ok_or_else(slot_is_moving)?;
    match decode(reply.value)? {
        (0, _) if reply.repeated => {
            Err(Error::unavailable("the connection broke while the record was written"))
        }
        (0, _) => Ok(None),
        written => reply.counts.map(|()| Some(written)),
    }
}

/// The version that the copy has afterwards, or 0 if it is missing.
async fn copy(pool: &Pool, shard: Shard, record: &Record, may_create: bool) -> Result<u64> {
    let mut call = COPY_RECORD.call(1);
    call.arg(pool.servers.layout.record(shard)).arg(record.version).arg(&record.text).arg(may_create);
    pool.query(Request::script(shard, &COPY_RECORD, call).with(Effect::Binding)).await
}
