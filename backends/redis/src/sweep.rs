//! Deletes the locks and marks that have ended under names that nobody asks for again. Their keys have no expiry.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::Moment;
use parking_lot::Mutex;

use crate::connection::{Pool, Request};
use crate::layout::Shard;
use crate::script::{FIND_ENDED, SWEEP};

/// How many keys one script call looks at, so that it holds up the server for about a millisecond.
const KEYS_PER_CALL: usize = 500;

#[derive(Debug)]
pub(crate) struct Sweeper {
    pool: Arc<Pool>,
    /// When this client last began to sweep each shard.
    began: Mutex<Vec<Option<Moment>>>,
}

impl Sweeper {
    pub(crate) fn new(pool: Arc<Pool>) -> Self {
        Self { began: Mutex::new(vec![None; pool.servers.layout.shards()]), pool }
    }

    /// Sweeps those of the shards that are due, in the background. Returns whether any was. No lock depends on a
    /// sweep, so a failure is left to the next.
    pub(crate) fn start_if_due(&self, shards: Range<Shard>, now: Moment) -> bool {
        let servers = &self.pool.servers;
        // Short of a TTL, so that one more sweep falls into the renewals that follow a client's last claim.
        let interval = servers.ttl - servers.ttl / 4;
        let mut began = self.began.lock();
        let due: Vec<_> =
            shards.filter(|shard| began[*shard].is_none_or(|last| now - last >= interval)).collect();
        if due.is_empty() {
            return false;
        }
        for shard in &due {
            began[*shard] = Some(now);
        }
        servers.spawn(sweep_shards(self.pool.clone(), due));
        true
    }
}

async fn sweep_shards(pool: Arc<Pool>, shards: Vec<Shard>) {
    let sweeps: Vec<_> = shards.into_iter().map(|shard| sweep_some(&pool, shard)).collect();
    if let Some(error) = join_all(sweeps).await.into_iter().find_map(Result::err) {
        tracing::debug!(target: "leasehold", %error, "a sweep failed");
    }
}

/// Goes on from where any client has stopped, for as long as each page has keys that may have ended.
async fn sweep_some(pool: &Pool, shard: Shard) -> Result<()> {
    loop {
        let (next, keys) = find_ended(pool, shard, None).await?;
        sweep(pool, shard, &keys).await?;
        if next == 0 || keys.is_empty() {
            return Ok(());
        }
    }
}

/// Sweeps the whole of a shard.
pub(crate) async fn sweep_all(pool: &Pool, shard: Shard) -> Result<()> {
    let mut cursor = 0;
    loop {
        let (next, keys) = find_ended(pool, shard, Some(cursor)).await?;
        sweep(pool, shard, &keys).await?;
        if next == 0 {
            return Ok(());
        }
        cursor = next;
    }
}

/// The cursor of the index's next page, and the keys in this one that may have ended.
async fn find_ended(pool: &Pool, shard: Shard, cursor: Option<u64>) -> Result<(u64, Vec<String>)> {
    let mut call = FIND_ENDED.call(1);
    call.arg(pool.servers.layout.record(shard)).arg(KEYS_PER_CALL);
    call.arg(cursor.map(|cursor| cursor.to_string()).unwrap_or_default());
    pool.query(Request::script(shard, &FIND_ENDED, call)).await
}

/// Deletes those of a shard's keys that have ended, and takes those that are gone out of its index.
pub(crate) async fn sweep(pool: &Pool, shard: Shard, keys: &[String]) -> Result<()> {
    for keys in keys.chunks(KEYS_PER_CALL) {
        let mut call = SWEEP.call(1 + keys.len());
        call.arg(pool.servers.layout.record(shard)).arg(keys);
        pool.query::<()>(Request::script(shard, &SWEEP, call)).await?;
    }
    Ok(())
}
