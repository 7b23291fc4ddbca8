//! One client lists the many locks of another.

use std::time::{Duration, Instant};

use leasehold_bench::Result;
use leasehold_bench::server::{Server, count_claims, hold_many};

pub const HEADING: &str = "| store | locks | one listing, s | server, µs a lock |";

/// So long that no renewal adds to the server's work.
const TTL: Duration = Duration::from_secs(1200);

pub async fn measure(server: &Server, most: u32) -> Result<()> {
    let reader = server.locks(TTL).await?;
    // The same number of locks is listed at both sizes.
    for (count, rounds) in [(most / 10, 10), (most, 1)] {
        let holder = server.locks(TTL).await?;
        let guards = hold_many(&holder, count).await?;
        let list = async || -> Result<(Duration, Duration)> {
            let (before, began) = (server.processor_time()?, Instant::now());
            for _ in 0..rounds {
                let listed = count_claims(&reader).await?;
                if listed != guards.len() {
                    return Err(format!("{listed} of {count} locks were listed").into());
                }
            }
            Ok((server.processor_time()? - before, began.elapsed() / rounds))
        };
        // The first warms the server up.
        let (_, (work, time)) = (list().await?, list().await?);
        let each = work.as_secs_f64() * 1e6 / f64::from(most);
        println!("| {:?} | {count} | {:.2} | {each:.1} |", server.store, time.as_secs_f64());
        drop(guards);
        holder.close_within(Duration::from_secs(120)).await?;
    }
    Ok(())
}
