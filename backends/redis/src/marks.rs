//! Marks, each of which is a key that says when it ends, and is swept after that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold_core::Result;
use leasehold_core::backend::{Claim, Marks, Scan, StoredMark, async_trait};

use crate::connection::{Effect, Request};
use crate::inspect::{names, read};
use crate::layout::Kind;
use crate::queues::Queues;
use crate::script::MARK;
use crate::sweep::sweep;

/// A century. Lua counts milliseconds exactly for far longer.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

#[async_trait]
impl Marks for Queues {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let layout = &self.servers.layout;
        let name = claim.name();
        let shard = layout.shard(name);
        let mut call = MARK.call(3);
        call.arg(layout.key(Kind::Lock, name)).arg(layout.key(Kind::Mark, name)).arg(layout.record(shard));
        call.arg(claim.id().to_string()).arg(details).arg(keep.min(LONGEST).as_nanos().div_ceil(1_000_000));
        self.keyspace.pool.query(Request::script(shard, &MARK, call).with(Effect::Binding)).await
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        let (names, next) = names(&self.keyspace.pool, Kind::Mark, scan).await?;
        let parse = |hash, now: u64| {
            let mut fields: HashMap<String, String> = redis::from_redis_value(hash).ok()?;
            let left = fields.get("ends")?.parse::<u64>().ok()?.checked_sub(now).filter(|left| *left > 0)?;
            Some((fields.remove("details")?, Duration::from_millis(left)))
        };
        let marks = read(&self.keyspace.pool, Kind::Mark, &names, parse).await?;
        let live = marks.into_iter().filter_map(|(name, mark)| {
            let (details, left) = mark?;
            Some(StoredMark::new(name, details, left))
        });
        Ok((live.collect(), next))
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let pool = &self.keyspace.pool;
        let shard = self.servers.layout.shard(name);
        let key = self.servers.layout.key(Kind::Mark, name);
        let mut command = redis::cmd("DEL");
        command.arg(&key);
        let existed = pool.query(Request::command(shard, command).with(Effect::Binding)).await?;
        // If this fails, the entry in the index goes when the mark would have ended.
        let _ = sweep(pool, shard, &[key]).await;
        Ok(existed)
    }
}

impl Queues {
    pub(crate) async fn erase_marks(&self) -> Result<()> {
        let layout = &self.servers.layout;
        let pool = &self.keyspace.pool;
        let is_marked = |shard| {
            let mut command = redis::cmd("HGET");
            command.arg(layout.record(shard)).arg("marked");
            pool.query::<Option<String>>(Request::command(shard, command))
        };
        if try_join_all((0..layout.shards()).map(is_marked)).await?.iter().all(Option::is_none) {
            return Ok(());
        }
        let mut cursor = None;
        loop {
            let (names, next) = crate::inspect::page(pool, Kind::Mark, "", cursor.as_deref(), 1000).await?;
            try_join_all(names.iter().map(|name| self.clear(name)).collect::<Vec<_>>()).await?;
            let Some(next) = next else { return Ok(()) };
            cursor = Some(next);
        }
    }
}
