//! One client locks many names, each once.

use std::ops::Range;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::Locks;
use leasehold_bench::Result;
use leasehold_bench::server::{NAMESPACE, Server, Store, TTL};

use crate::usage::heap;

pub const HEADING: &str = "| store | names | time, s | client's growth, KiB | keys before | keys after |";

pub async fn measure(server: &Server) -> Result<()> {
    let locks = server.locks(TTL).await?;
    // Opens the connections and grows their buffers.
    let mut used = 5_000;
    lock_each(&locks, 0..used).await?;
    let counts: &[u32] =
        if server.store == Store::Redis { &[10_000, 100_000, 1_000_000] } else { &[10_000, 100_000] };
    for count in counts {
        let keys_before = server.deployment.keys(NAMESPACE).await?.len();
        let (before, began) = (heap(), Instant::now());
        lock_each(&locks, used..used + count).await?;
        let (time, growth) = (began.elapsed().as_secs_f64(), (heap() - before) / 1024.0);
        used += count;
        let keys_after = server.deployment.keys(NAMESPACE).await?.len();
        println!("| {:?} | {count} | {time:.2} | {growth:.0} | {keys_before} | {keys_after} |", server.store);
        if let Some(key) = server.deployment.residue(NAMESPACE).await?.first() {
            return Err(format!("{key} was left behind").into());
        }
    }
    Ok(locks.close().await?)
}

pub async fn lock_each(locks: &Locks, numbers: Range<u32>) -> leasehold::Result<()> {
    let cycle = async |number| locks.lock(format!("order/{number:08}")).await?.release().await;
    stream::iter(numbers).map(cycle).buffer_unordered(64).try_collect().await
}
