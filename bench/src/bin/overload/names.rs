//! A client waits for many names that another holds, and loses its connections, while it holds other locks.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use leasehold::{Config, Locks};
use leasehold_bench::Result;
use leasehold_bench::server::{self, NAMESPACE, Server, hold_many, name_among_many};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::failures::Failures;
use crate::flood::{GUARDS, TTL};

pub const HEADING: &str = "| store | names | all served, s | failed calls | guards lost |";

/// Long enough that the store is told when the hold began.
const HOLD: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn measure(server: &Server, count: u32) -> Result<()> {
    let (other, link) = (server.locks(server::TTL).await?, server.deployment.link()?);
    let config = Config::from_toml(&format!("[stores.default]\n{}", link.store_table(NAMESPACE, TTL)))?;
    let locks = Locks::from_config(&config).await?;
    let in_the_way = hold_many(&other, count).await?;
    let guards = try_join_all((0..GUARDS).map(|number| locks.lock(format!("own/{number}")))).await?;

    let call = |number| {
        let request = locks.request(name_among_many(number));
        async move {
            let guard = request.acquire().await?;
            sleep(HOLD).await;
            guard.release().await
        }
    };
    let calls: JoinSet<_> = (0..count).map(call).collect();
    sleep(TTL * 2).await;
    link.disconnect();
    sleep(TTL * 3).await;

    let began = Instant::now();
    drop(in_the_way);
    let outcomes = timeout(PATIENCE, calls.join_all()).await.map_err(|_| "the waiters were not served")?;
    let errors: Vec<_> = outcomes.into_iter().filter_map(|it| it.err()).map(|error| error.kind()).collect();
    let (time, lost) = (began.elapsed().as_secs_f64(), guards.iter().filter(|it| !it.is_held()).count());
    let failures: Failures = errors.iter().copied().collect();
    println!("| {:?} | {count} | {time:.1} | {failures} | {lost} of {GUARDS} |", server.store);
    if lost + errors.len() > 0 { Err("the waiters cost a lock, or failed".into()) } else { Ok(()) }
}
