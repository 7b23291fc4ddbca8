//! What a client does when it is asked for more than its store can serve.

mod backlog;
mod call;
mod failures;
mod flood;
mod names;

use std::time::Duration;

use call::Call;
use clap::{Parser, ValueEnum};
use leasehold_bench::server::{Server, Store};
use leasehold_bench::{Result, print_heading};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Trial {
    /// 30,000 tasks loop on their own names with a wait of 500 ms, at a TTL of 3 s
    Flood,
    /// 10,000 calls wait 1 s behind another client's guard
    Waiters,
    /// 10,000 calls wait for as many names through a lost connection, at a TTL of 3 s
    Names,
    /// 100,000 guards are dropped, and the client is closed
    Close,
}

/// Measures a client under overload. It fails if a lock is lost or left behind, or an error is of the wrong kind.
#[derive(Parser)]
struct Arguments {
    /// The stores to measure [default: all]
    stores: Vec<Store>,
    /// Run only this trial
    #[arg(long)]
    trial: Option<Trial>,
    /// What the tasks of the flood ask for
    #[arg(long, default_value = "plain")]
    call: Call,
    /// Divide every number of tasks and locks by this, for a quick look
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..=100))]
    shrink: u32,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { stores, trial, call, shrink } = Arguments::parse();
    let mut failures = Vec::new();
    for trial in trial.as_ref().map_or(Trial::value_variants(), std::slice::from_ref) {
        print_heading(match trial {
            Trial::Flood => flood::HEADING,
            Trial::Waiters => backlog::WAITERS_HEADING,
            Trial::Names => names::HEADING,
            Trial::Close => backlog::CLOSE_HEADING,
        });
        for &store in if stores.is_empty() { Store::value_variants() } else { &stores } {
            let server = Server::start(store, Duration::ZERO).await?;
            let outcome = match trial {
                Trial::Flood => flood::measure(&server, call, 30_000 / shrink).await,
                Trial::Waiters => backlog::waiters(&server, 10_000 / shrink).await,
                Trial::Names => names::measure(&server, 10_000 / shrink).await,
                Trial::Close => backlog::close(&server, 100_000 / shrink).await,
            };
            failures.extend(outcome.err().map(|cause| format!("{store:?}: {cause}")));
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("; ").into()) }
}
