//! Runs once per period, beside the marks of many others.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::Locks;
use leasehold_bench::Result;
use leasehold_bench::server::{AT_ONCE, Server, TTL, name_among_many};

pub const HEADING: &str = "| store | marks | server, µs a run | a new client's run, ms |";

/// So long that no mark ends.
const PERIOD: Duration = Duration::from_secs(3600);
const NEW_CLIENTS: u32 = 10;

async fn run_each(locks: &Locks, numbers: Range<u32>) -> Result<()> {
    let run = async |number| {
        locks.request(name_among_many(number)).once_per(PERIOD).acquire().await?.complete().await
    };
    Ok(stream::iter(numbers).map(run).buffer_unordered(AT_ONCE).try_collect().await?)
}

pub async fn measure(server: &Server, most: u32) -> Result<()> {
    let locks = server.locks(TTL).await?;
    // The same number of runs is measured at both sizes. They are the last that it takes to reach each.
    let measured = most / 20;
    let mut marks = 0;
    for count in [most / 10, most] {
        run_each(&locks, marks..count - measured).await?;
        let before = server.processor_time()?;
        run_each(&locks, count - measured..count).await?;
        let each = (server.processor_time()? - before).as_secs_f64() * 1e6 / f64::from(measured);

        let began = Instant::now();
        marks = count + NEW_CLIENTS;
        for number in count..marks {
            let newcomer = server.locks(TTL).await?;
            run_each(&newcomer, number..number + 1).await?;
            newcomer.close().await?;
        }
        let first_run = (began.elapsed() / NEW_CLIENTS).as_secs_f64() * 1000.0;
        println!("| {:?} | {count} | {each:.0} | {first_run:.1} |", server.store);
    }
    Ok(locks.close().await?)
}
