//! One client holds many locks for three TTLs.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::Guard;
use leasehold_bench::Result;
use leasehold_bench::server::{AT_ONCE, Server, hold_many};

use crate::usage::{heap, idle};

pub const HEADING: &str =
    "| store | locks held | take, s | release, s | bytes each | requests per TTL | % of a core | lost |";

pub async fn measure(server: &Server, ttl: Duration) -> Result<()> {
    for count in [10_000, 100_000] {
        let locks = server.locks(ttl).await?;
        locks.lock("first").await?.release().await?;
        let (empty, began) = (heap(), Instant::now());
        let guards = hold_many(&locks, count).await?;
        let taking = began.elapsed();

        let cost = idle(server, 3 * ttl).await?;
        let (full, lost) = (heap(), guards.iter().filter(|guard| !guard.is_held()).count());
        if lost > 0 {
            return Err(format!("{lost} of {count} locks were lost on {:?}", server.store).into());
        }

        // A release fails if the store no longer had the claim.
        let began = Instant::now();
        stream::iter(guards).map(Guard::release).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        println!(
            "| {:?} | {count} | {:.2} | {:.2} | {:.0} | {} | {:.1} | {lost} |",
            server.store,
            taking.as_secs_f64(),
            began.elapsed().as_secs_f64(),
            (full - empty) / f64::from(count),
            cost.requests / 3,
            cost.percent_of_a_core,
        );
        locks.close().await?;
    }
    Ok(())
}
