//! One replica of an order service: a relay that runs on one replica, consumers that are spread over all of them, and
//! a report on a schedule. Start several, and stop, kill or freeze any.
//!
//!     cargo run --example service --features redis,schedule -- config/redis.toml
//!
//! It runs until it gets TERM or Ctrl-C.

use std::fmt::Display;
use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leasehold::{Locks, Term, Tick};
use tokio::signal::unix::{SignalKind, signal};

type Error = Box<dyn std::error::Error>;

const PARTITIONS: u32 = 8;

/// A batch takes far less than this, so work that has finished none for so long hangs.
const LONGEST_BATCH: Duration = Duration::from_secs(20);

/// Prints the time in milliseconds, the job, its token, and what happened.
fn log(job: &str, term: &Term, event: impl Display) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    println!("{} {job} {} {event}", now.as_millis(), term.token());
}

/// Works batch by batch, and stops only between two. Real work would give its database `term.token()` with each.
async fn work_in_batches(job: String, term: Term) {
    log(&job, &term, "begins");
    while !term.is_stopping() {
        tokio::time::sleep(Duration::from_millis(20)).await;
        term.beat();
    }
    log(&job, &term, "stops");
}

/// An error would have the tick tried again.
async fn report(tick: Tick, term: Term) -> Result<(), Error> {
    log("report", &term, tick);
    Ok(())
}

async fn serve() -> Result<(), Error> {
    let config = std::env::args_os().nth(1).unwrap_or("config/memory.toml".into());
    let locks = Locks::from_file(config).await?;

    let relay = locks
        .singleton("outbox")
        .label(format!("process {}", std::process::id()))
        .must_progress(LONGEST_BATCH)
        .run(|term| work_in_batches("relay".into(), term));
    let consumers = locks
        .partitions("orders", PARTITIONS)
        .must_progress(LONGEST_BATCH)
        .run(|index, term| work_in_batches(format!("partition-{index}"), term));
    let reports = locks.schedule("report", "*/2 * * * * *")?.zone("Europe/Berlin")?.run(report);

    // Closing asks all work to stop, frees each lock as its work ends, and has the three return.
    let mut terminate = signal(SignalKind::terminate())?;
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        locks.close().await
    };
    tokio::try_join!(relay, consumers, reports, shutdown)?;
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    serve().await.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
