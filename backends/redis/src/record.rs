//! The namespace's record.
//!
//! The first shard has the original. On a cluster each further shard has a copy, which its acquires check.

use futures_util::future::try_join_all;
use leasehold_core::backend::Record;
use leasehold_core::{Error, Result};

use crate::connection::{Pool, Request};
use crate::error::{corrupt, decode, slot_is_moving};
use crate::layout::Shard;
use crate::script::{COPY_RECORD, WRITE_RECORD};

const ORIGINAL: Shard = 0;

pub(crate) async fn read(pool: &Pool) -> Result<Option<Record>> {
    Ok(read_with_ballot(pool).await?.map(|(_, record)| record))
}

/// The original, and on a Redlock node the ballot that it was accepted in.
pub(crate) async fn read_with_ballot(pool: &Pool) -> Result<Option<(Option<u64>, Record)>> {
    let (key, mut command) = (pool.servers.layout.record(ORIGINAL), redis::cmd("HMGET"));
    command.arg(key).arg("ballot").arg("version").arg("text");
    match redis::from_redis_value(pool.query(Request::command(ORIGINAL, command)).await?) {
        Ok((ballot, Some(version), Some::<String>(text))) => Ok(Some((ballot, Record::new(version, text)))),
        Ok((_, None, _)) => Ok(None),
        _ => Err(corrupt(key)),
    }
}

pub(crate) async fn write(pool: &Pool, expected: Option<u64>, text: &str) -> Result<bool> {
    let Some(record) = replace(pool, expected, text, 0).await? else { return Ok(false) };
    spread(pool, record).await?;
    Ok(true)
}

/// Updates the copies, of which a name's may lag after a write that broke off. Returns whether that is at `version` now.
pub(crate) async fn repair(pool: &Pool, name: &str, version: u64) -> Result<bool> {
    let shard = pool.servers.layout.shard(name);
    if shard == ORIGINAL {
        return Ok(false);
    }
    let Some(record) = read(pool).await?.filter(|record| record.version == version) else { return Ok(false) };
    let current = copy(pool, shard, &record).await? == version;
    if !current {
        spread(pool, record).await?;
    }
    Ok(current)
}

pub(crate) async fn erase(pool: &Pool) -> Result<()> {
    let erase = |shard| async move {
        let mut command = redis::cmd("DEL");
        command.arg(pool.servers.layout.record(shard));
        pool.query::<()>(Request::command(shard, command)).await
    };
    try_join_all((0..pool.servers.layout.shards()).map(erase)).await.map(drop)
}

async fn replace(pool: &Pool, expected: Option<u64>, text: &str, above: u64) -> Result<Option<Record>> {
    let mut call = WRITE_RECORD.call(1);
    call.arg(pool.servers.layout.record(ORIGINAL));
    call.arg(expected.map(|version| version.to_string()).unwrap_or_default()).arg(text).arg(above);
    let request = Request::script(ORIGINAL, &WRITE_RECORD, call).replicated(true);
    let reply = pool.send(request, pool.servers.request_timeout).await?.ok_or_else(slot_is_moving)?;
    match decode(reply.value)? {
        0 if reply.repeated => Err(Error::unavailable("the connection broke while the record was written")),
        0 => Ok(None),
        version => reply.replicated.map(|()| Some(Record::new(version, text))),
    }
}

/// Returns once no copy is older than the record.
async fn spread(pool: &Pool, mut record: Record) -> Result<()> {
    loop {
        let copies = (ORIGINAL + 1..pool.servers.layout.shards()).map(|shard| copy(pool, shard, &record));
        let highest = try_join_all(copies).await?.into_iter().fold(record.version, u64::max);
        if highest == record.version {
            return Ok(());
        }
        // Either a later write has overtaken this one, and this fails, or the copy outlived a lost original
        // and was stamped by a faster clock.
        match replace(pool, Some(record.version), &record.text, highest).await? {
            Some(raised) => record = raised,
            None => return Ok(()),
        }
    }
}

async fn copy(pool: &Pool, shard: Shard, record: &Record) -> Result<u64> {
    let mut call = COPY_RECORD.call(1);
    call.arg(pool.servers.layout.record(shard)).arg(record.version).arg(&record.text);
    pool.query(Request::script(shard, &COPY_RECORD, call).replicated(true)).await
}
