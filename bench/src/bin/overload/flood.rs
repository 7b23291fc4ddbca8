//! Far more tasks than the store can serve lock their own names, while their client holds other locks.

use std::time::{Duration, Instant};

use leasehold::{ErrorKind, Locks};
use leasehold_bench::Result;
use leasehold_bench::server::{Server, hold_many};
use tokio::task::JoinSet;

use crate::call::Call;
use crate::failures::Failures;

pub const HEADING: &str = "| store | call | tasks | peak, grants/s | flood, grants/s | of the peak | failed calls \
    | slowest call, ms | guards lost | next lock, ms |";

pub const TTL: Duration = Duration::from_secs(3);
const WAIT: Duration = Duration::from_millis(500);
pub const GUARDS: u32 = 100;
/// The peak is the best rate of these numbers of tasks, which wait without limit.
const MODEST: [u32; 3] = [64, 256, 1024];
const MODEST_FOR: Duration = Duration::from_secs(2);

pub async fn measure(server: &Server, call: Call, tasks: u32) -> Result<()> {
    let Some(locks) = call.client(server, TTL).await? else { return Ok(()) };
    // Warms the server up.
    cycle(&locks, call, MODEST[0], Duration::MAX, MODEST_FOR * 2).await;
    let mut peak = 0.0_f64;
    for tasks in MODEST {
        peak = peak.max(cycle(&locks, call, tasks, Duration::MAX, MODEST_FOR).await.rate);
    }

    let guards = hold_many(&locks, GUARDS).await?;
    let Round { rate, failures, slowest } = cycle(&locks, call, tasks, WAIT, TTL * 3).await;
    let began = Instant::now();
    let next = locks.lock("next").await.map(drop);
    let (next_after, lost) = (began.elapsed(), guards.iter().filter(|guard| !guard.is_held()).count());
    println!(
        "| {:?} | {call:?} | {tasks} | {peak:.0} | {rate:.0} | {:.2} | {failures} | {} | {lost} of {GUARDS} | {:.1} |",
        server.store,
        rate / peak,
        slowest.as_millis(),
        next_after.as_secs_f64() * 1000.0,
    );
    next?;
    if lost + failures.of(ErrorKind::Lost) + failures.of(ErrorKind::Busy) > 0 {
        return Err("the flood cost a lock, or a free one was called busy".into());
    }
    drop(guards);
    Ok(locks.close().await?)
}

struct Round {
    /// Grants a second, without those after the round's end.
    rate: f64,
    /// Of acquires and of releases.
    failures: Failures,
    slowest: Duration,
}

async fn cycle(locks: &Locks, call: Call, tasks: u32, wait: Duration, length: Duration) -> Round {
    let end = Instant::now() + length;
    let task = |number| {
        let (locks, name) = (locks.clone(), format!("task/{number}"));
        async move {
            let (mut grants, mut failures, mut slowest) = (0_u32, Vec::new(), Duration::ZERO);
            while let Some(asked) = Some(Instant::now()).filter(|now| *now < end) {
                let outcome = call.take(&locks, &name, wait).await;
                slowest = slowest.max(asked.elapsed());
                grants += u32::from(outcome.is_ok() && Instant::now() < end);
                failures.extend(async { outcome?.end().await }.await.err().map(|error| error.kind()));
            }
            (grants, failures, slowest)
        }
    };
    let tallies = (0..tasks).map(task).collect::<JoinSet<_>>().join_all().await;
    Round {
        rate: tallies.iter().map(|tally| f64::from(tally.0)).sum::<f64>() / length.as_secs_f64(),
        slowest: tallies.iter().map(|tally| tally.2).max().unwrap_or_default(),
        failures: tallies.into_iter().flat_map(|tally| tally.1).collect(),
    }
}
