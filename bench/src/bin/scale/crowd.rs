//! Many clients, each with connections of its own, ask for one name.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::{Guard, Locks};
use leasehold_bench::Result;
use leasehold_bench::server::{Server, Store, TTL};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

pub const HEADING: &str =
    "| store | clients | failed | server, µs to line one up | server, µs to serve one | all served in, s |";
pub const RESTART_HEADING: &str = "| store | clients | failed | holder kept its lock | all served in, s |";
pub const PERMITS_HEADING: &str = "| store | clients | grants/s | server, µs a grant |";

const NAME: &str = "crowd";
/// How often the larger crowd is measured.
const ROUNDS: u32 = 4;
const PERMITS: u32 = 20;
const DOWN_FOR: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(120);

type Turns = JoinSet<leasehold::Result<()>>;

async fn connect(server: &Server, count: u32) -> Result<Vec<Locks>> {
    let open = async |number| -> Result<Locks> {
        let locks = server.locks(TTL).await?;
        locks.lock(format!("first/{number}")).await?.release().await?;
        Ok(locks)
    };
    stream::iter(0..count).map(open).buffered(16).try_collect().await
}

async fn disconnect(clients: Vec<Locks>) -> Result<()> {
    Ok(stream::iter(&clients).map(Locks::close).buffered(16).try_collect().await?)
}

/// Has every client ask at once, and returns when each has a claim in the store or has failed.
async fn line_up(server: &Server, holder: &Locks, clients: &[Locks]) -> Result<(Guard, Turns, usize)> {
    let guard = holder.lock(NAME).await?;
    let turn = |locks: Locks| async move { locks.lock(NAME).await?.release().await };
    let (mut turns, mut failed): (Turns, _) = (clients.iter().cloned().map(turn).collect(), 0);
    let lined_up = async {
        loop {
            // A look at the queue costs the server time too, so it comes only after a lull.
            lull(server).await?;
            failed += std::iter::from_fn(|| turns.try_join_next()).count();
            if holder.inspect(NAME).await?.len() > turns.len() {
                return Result::Ok(());
            }
        }
    };
    timeout(PATIENCE, lined_up).await.map_err(|_| "the clients never lined up")??;
    Ok((guard, turns, failed))
}

/// Returns once the server uses less than a third of a core.
async fn lull(server: &Server) -> Result<()> {
    const SPAN: Duration = Duration::from_millis(150);
    loop {
        let before = server.processor_time()?;
        sleep(SPAN).await;
        if server.processor_time()? - before < SPAN / 3 {
            return Ok(());
        }
    }
}

/// Returns how many calls failed.
async fn serve(turns: Turns) -> Result<usize> {
    let outcomes = timeout(PATIENCE, turns.join_all()).await.map_err(|_| "a waiter was never served")?;
    Ok(outcomes.iter().filter(|outcome| outcome.is_err()).count())
}

fn micros_each(time: Duration, count: u32) -> f64 {
    time.as_secs_f64() * 1e6 / f64::from(count)
}

pub async fn measure(server: &Server, most: u32) -> Result<()> {
    let holder = server.locks(TTL).await?;
    // The same number of waiters at both sizes.
    for (count, rounds) in [(most / 10, ROUNDS * 10), (most, ROUNDS)] {
        let clients = connect(server, count).await?;
        // This warms the server up, and on PostgreSQL each client's own process.
        let (guard, turns, early) = line_up(server, &holder, &clients).await?;
        guard.release().await?;
        let mut failed = early + serve(turns).await?;
        let mut lining_up = Duration::ZERO;
        let mut serving = Duration::ZERO;
        let mut all_served = Duration::ZERO;
        for _ in 0..rounds {
            let before = server.processor_time()?;
            let (guard, turns, early) = line_up(server, &holder, &clients).await?;
            let (lined_up, began) = (server.processor_time()?, Instant::now());
            guard.release().await?;
            failed += early + serve(turns).await?;
            lining_up += lined_up - before;
            serving += server.processor_time()? - lined_up;
            all_served += began.elapsed() / rounds;
        }
        println!(
            "| {:?} | {count} | {failed} | {:.0} | {:.0} | {:.2} |",
            server.store,
            micros_each(lining_up, most * ROUNDS),
            micros_each(serving, most * ROUNDS),
            all_served.as_secs_f64()
        );
        if failed > 0 {
            return Err(format!("{failed} of {count} clients failed on {:?}", server.store).into());
        }
        disconnect(clients).await?;
    }
    Ok(())
}

pub async fn restart(server: &Server, count: u32) -> Result<()> {
    let (holder, clients) = (server.locks(TTL).await?, connect(server, count).await?);
    let (guard, turns, early) = line_up(server, &holder, &clients).await?;
    let member = server.deployment.member(0);
    if server.store == Store::Redis {
        member.redis_command::<()>("SAVE").await?;
    }
    member.kill();
    sleep(DOWN_FOR).await;
    member.restart().await?;
    // Only a renewal after the restart keeps a lock for this long.
    sleep(guard.valid_for()).await;

    let began = Instant::now();
    let (kept, failed) = (guard.release().await.is_ok(), early + serve(turns).await?);
    println!("| {:?} | {count} | {failed} | {kept} | {:.2} |", server.store, began.elapsed().as_secs_f64());
    if failed > 0 || !kept {
        return Err(format!("the restart of {:?} cost a call or the lock", server.store).into());
    }
    disconnect(clients).await
}

pub async fn permits(server: &Server, most: u32) -> Result<()> {
    const HOLD: Duration = Duration::from_millis(5);
    let grants = most * 3;
    for count in [most / 10, most] {
        let (clients, (report, mut turns)) = (connect(server, count).await?, mpsc::unbounded_channel());
        let take_turns = |locks: Locks| {
            let (report, permit) = (report.clone(), move || locks.request(NAME).permits(PERMITS));
            async move {
                while report.send(permit().run(|_| sleep(HOLD)).await.and_then(|it| it.into_result())).is_ok()
                {
                }
            }
        };
        let mut tasks: JoinSet<_> = clients.iter().cloned().map(take_turns).collect();
        let mut round = async || -> Result<(Duration, Duration)> {
            let (before, began) = (server.processor_time()?, Instant::now());
            for _ in 0..grants {
                timeout(PATIENCE, turns.recv()).await?.ok_or("the clients have gone")??;
            }
            Ok((server.processor_time()? - before, began.elapsed()))
        };
        // In the first, the clients line up and the server warms up.
        let (_, (work, time)) = (round().await?, round().await?);
        let rate = f64::from(grants) / time.as_secs_f64();
        println!("| {:?} | {count} | {rate:.0} | {:.0} |", server.store, micros_each(work, grants));
        tasks.shutdown().await;
        disconnect(clients).await?;
    }
    Ok(())
}
