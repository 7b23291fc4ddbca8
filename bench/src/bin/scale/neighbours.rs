//! An operator looks at a few locks in a Redis that is full of an application's keys.

use std::time::{Duration, Instant};

use leasehold::Severity;
use leasehold_bench::Result;
use leasehold_bench::server::{Server, TTL, count_claims, hold_many};

pub const HEADING: &str = "| other keys | list, ms | marks, ms | check, ms |";

const LOCKS: u32 = 100;
const ROUNDS: u32 = 20;
const ADD_KEYS: &str = "for number = ARGV[1], ARGV[2] do redis.call('SET', 'application:' .. number, '') end";

/// The mean time that it takes, in milliseconds.
async fn time(look: impl AsyncFn() -> Result<()>) -> Result<f64> {
    let mut spent = Duration::ZERO;
    for _ in 0..ROUNDS {
        let began = Instant::now();
        look().await?;
        spent += began.elapsed();
    }
    Ok((spent / ROUNDS).as_secs_f64() * 1000.0)
}

pub async fn measure(server: &Server, most: u32) -> Result<()> {
    let locks = server.locks(TTL).await?;
    let guards = hold_many(&locks, LOCKS).await?;
    locks.request("nightly").once_per(Duration::from_secs(3600)).acquire().await?.complete().await?;
    let client = redis::Client::open(format!("redis://{}", server.address()))?;
    let mut application = client.get_connection()?;
    let mut keys = 0;
    for count in [most / 10, most] {
        redis::cmd("EVAL").arg(ADD_KEYS).arg(0).arg(keys + 1).arg(count).exec(&mut application)?;
        keys = count;
        let list =
            time(async || ensure(count_claims(&locks).await? == guards.len(), "a lock was not listed"))
                .await?;
        let marks =
            time(async || ensure(locks.marks("").await?.len() == 1, "the mark was not listed")).await?;
        let check =
            time(async || ensure(locks.check().await.worst() != Some(Severity::Error), "the check failed"))
                .await?;
        println!("| {count} | {list:.1} | {marks:.1} | {check:.1} |");
    }
    drop(guards);
    Ok(locks.close().await?)
}

fn ensure(condition: bool, failure: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(failure.into()) }
}
