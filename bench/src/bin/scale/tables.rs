//! The size of PostgreSQL's tables, while one client holds many locks and takes many more in turn.

use std::time::Instant;

use leasehold_bench::Result;
use leasehold_bench::server::{Server, TTL, hold_many};

use crate::names::lock_each;

pub const HEADING: &str =
    "| locks held | cycles | time, s | rows after a vacuum | table, MiB | indexes, MiB |";

/// The first million cycles grow the indexes to their working size, which later ones use again.
pub async fn measure(server: &Server, held: u32) -> Result<()> {
    let (locks, admin) = (server.locks(TTL).await?, server.deployment.member(0).postgres().await?);
    let (guards, mut cycles) = (hold_many(&locks, held).await?, 0);
    for more in [0, held * 10, held * 10] {
        let began = Instant::now();
        lock_each(&locks, held + cycles..held + cycles + more).await?;
        let time = began.elapsed().as_secs_f64();
        cycles += more;
        admin.batch_execute("VACUUM leasehold_claims").await?;
        let sizes = "SELECT count(*), pg_table_size('leasehold_claims'), pg_indexes_size('leasehold_claims')
                     FROM leasehold_claims";
        let sizes = admin.query_one(sizes, &[]).await?;
        let rows: i64 = sizes.try_get(0)?;
        let [table, indexes] = [1, 2].map(|column| sizes.get::<_, i64>(column) as f64 / f64::from(1 << 20));
        println!("| {held} | {cycles} | {time:.1} | {rows} | {table:.1} | {indexes:.1} |");
        if rows != i64::from(held) || !guards.iter().all(|guard| guard.is_held()) {
            return Err("a lock was lost, or a row was left".into());
        }
    }
    Ok(())
}
