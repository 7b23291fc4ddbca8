//! What many locks, waiters and names cost.

mod holding;
mod names;
mod usage;
mod waiting;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use leasehold_bench::Result;
use leasehold_bench::server::{Server, Store};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Trial {
    /// One client holds 10,000 and 100,000 locks for 3 TTL
    Holding,
    /// Up to 100,000 calls wait for one name
    Waiting,
    /// Up to 1,000,000 names are each locked once
    Names,
}

/// Measures what many locks, waiters and names cost. It fails if a lock is lost or a key is left.
#[derive(Parser)]
struct Arguments {
    /// The stores to measure
    #[arg(default_values = ["redis", "etcd", "zookeeper"])]
    stores: Vec<Store>,
    /// Run only this trial
    #[arg(long)]
    trial: Option<Trial>,
    /// The TTL of the locks that are held
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    ttl: Duration,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    for trial in arguments.trial.as_ref().map_or(Trial::value_variants(), std::slice::from_ref) {
        let heading = match trial {
            Trial::Holding => holding::HEADING,
            Trial::Waiting => waiting::HEADING,
            Trial::Names => names::HEADING,
        };
        println!("\n{heading}\n{}|", "|---".repeat(heading.matches('|').count() - 1));
        for &store in &arguments.stores {
            let server = Server::start(store, Duration::ZERO).await?;
            match trial {
                Trial::Holding => holding::measure(&server, arguments.ttl).await?,
                Trial::Waiting => waiting::measure(&server).await?,
                Trial::Names => names::measure(&server).await?,
            }
        }
    }
    Ok(())
}
