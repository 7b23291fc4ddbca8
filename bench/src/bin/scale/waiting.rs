//! Many calls wait for one name.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use leasehold_bench::Result;
use leasehold_bench::server::{Server, TTL};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::usage::{heap, idle};

pub const HEADING: &str =
    "| store | clients | waiters | bytes each | requests/s, blocked | % of a core, blocked | hand-over, ms |";

const NAME: &str = "queue";
/// Time for the waiters to line up.
const SETTLING: Duration = Duration::from_secs(2);
/// One period of the watchdog.
const BLOCKED: Duration = Duration::from_millis(7_500);
const HAND_OVERS: u32 = 500;

pub async fn measure(server: &Server) -> Result<()> {
    for (clients, waiters) in
        [(1, 1_000), (1, 10_000), (1, 100_000), (50, 1_000), (50, 10_000), (50, 100_000)]
    {
        let all = try_join_all((0..clients).map(|_| server.locks(TTL))).await?;
        for locks in &all {
            locks.lock(NAME).await?.release().await?;
        }
        let holder = all[0].lock(NAME).await?;

        let (empty, mut tasks, (report, mut turns)) = (heap(), JoinSet::new(), mpsc::unbounded_channel());
        for locks in all.iter().cycle().take(waiters) {
            let (locks, report) = (locks.clone(), report.clone());
            tasks.spawn(async move {
                let turn = async { locks.lock(NAME).await?.release().await };
                let _ = report.send(turn.await);
            });
        }
        tokio::time::sleep(SETTLING).await;
        let (cost, full) = (idle(server, BLOCKED).await?, heap());

        let began = Instant::now();
        holder.release().await?;
        for _ in 0..HAND_OVERS {
            turns.recv().await.ok_or("the waiters have gone")??;
        }
        println!(
            "| {:?} | {clients} | {waiters} | {:.0} | {:.1} | {:.2} | {:.2} |",
            server.store,
            (full - empty) / waiters as f64,
            cost.requests as f64 / BLOCKED.as_secs_f64(),
            cost.percent_of_a_core,
            (began.elapsed() / HAND_OVERS).as_secs_f64() * 1000.0,
        );
        tasks.shutdown().await;
        try_join_all(all.iter().map(|locks| locks.close())).await?;
    }
    Ok(())
}
