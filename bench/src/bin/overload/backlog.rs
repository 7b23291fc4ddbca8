//! Backlogs that end all at once: waiters that give up, and guards that are dropped.

use std::time::{Duration, Instant};

use leasehold::ErrorKind;
use leasehold_bench::Result;
use leasehold_bench::server::{Server, TTL, count_claims, hold_many};
use tokio::task::JoinSet;

use crate::failures::Failures;

pub const WAITERS_HEADING: &str = "| store | waiters | failed calls | requests | next lock, ms |";
pub const CLOSE_HEADING: &str = "| store | guards dropped | close, s | claims left |";

const NAME: &str = "held";

pub async fn waiters(server: &Server, count: u32) -> Result<()> {
    let (locks, other) = (server.locks(TTL).await?, server.locks(TTL).await?);
    locks.lock(NAME).await?.release().await?;
    let (guard, before) = (other.lock(NAME).await?, server.requests().await?);
    let calls = (0..count).map(|_| locks.request(NAME).wait(Duration::from_secs(1)).acquire());
    let outcomes = calls.collect::<JoinSet<_>>().join_all().await;
    let failures: Failures =
        outcomes.into_iter().filter_map(|it| it.err()).map(|error| error.kind()).collect();

    guard.release().await?;
    let began = Instant::now();
    let next = locks.lock(NAME).await?;
    let (next_after, requests) = (began.elapsed(), server.requests().await? - before);
    let next_after = next_after.as_secs_f64() * 1000.0;
    println!("| {:?} | {count} | {failures} | {requests} | {next_after:.1} |", server.store);
    if failures.of(ErrorKind::Busy) != count as usize {
        return Err("not every waiter was told that the lock is busy".into());
    }
    Ok(next.release().await?)
}

pub async fn close(server: &Server, count: u32) -> Result<()> {
    let locks = server.locks(TTL).await?;
    let (guards, began) = (hold_many(&locks, count).await?, Instant::now());
    drop(guards);
    let closed = locks.close_within(Duration::from_secs(60)).await;
    let (time, left) = (began.elapsed().as_secs_f64(), count_claims(&server.locks(TTL).await?).await?);
    println!("| {:?} | {count} | {time:.2} | {left} |", server.store);
    if left > 0 { Err("the close left claims".into()) } else { Ok(closed?) }
}
