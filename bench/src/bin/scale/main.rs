//! What many locks, waiters and names cost.

mod crowd;
mod holding;
mod listing;
mod marks;
mod names;
mod neighbours;
mod partitions;
mod tables;
mod usage;
mod waiting;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use leasehold_bench::server::{Server, Store};
use leasehold_bench::{Result, print_heading};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Trial {
    /// One client holds 10,000 and 100,000 locks for 3 TTL
    Holding,
    /// Up to 100,000 calls wait for one name
    Waiting,
    /// Up to 1,000,000 names are each locked once
    Names,
    /// 100 and 1,000 connected clients ask for one name at once
    Crowd,
    /// 1,000 clients wait for one name while the server restarts for 2 s
    Restart,
    /// 100 and 1,000 clients take turns at 20 permits
    Permits,
    /// 10,000 and 100,000 locks are listed
    Listing,
    /// Runs once per period leave 10,000 and 100,000 marks
    Marks,
    /// On Redis, 100 locks are listed and checked beside 100,000 and 1,000,000 other keys
    Neighbours,
    /// 50 replicas share 1,000 and 10,000 partitions, and the last of them joins
    Partitions,
    /// On PostgreSQL, 100,000 locks are held while two million more come and go
    Tables,
}

impl Trial {
    fn applies_to(self, store: Store) -> bool {
        match self {
            Self::Neighbours => store == Store::Redis,
            Self::Tables => store == Store::Postgres,
            _ => true,
        }
    }
}

/// Measures what many locks, waiters and names cost. It fails if a lock is lost or a key is left. On PostgreSQL there
/// are a fifth as many clients.
#[derive(Parser)]
struct Arguments {
    /// The stores to measure
    #[arg(default_values = ["redis", "etcd", "zookeeper", "postgres"])]
    stores: Vec<Store>,
    /// Run only this trial
    #[arg(long)]
    trial: Option<Trial>,
    /// The TTL of the locks that are held
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    ttl: Duration,
    /// Log in as a user other than the administrator
    #[arg(long)]
    login: bool,
    /// Divide the sizes of all but the first three trials by this, for a quick look
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..=100))]
    shrink: u32,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    for trial in arguments.trial.as_ref().map_or(Trial::value_variants(), std::slice::from_ref) {
        print_heading(match trial {
            Trial::Holding => holding::HEADING,
            Trial::Waiting => waiting::HEADING,
            Trial::Names => names::HEADING,
            Trial::Crowd => crowd::HEADING,
            Trial::Restart => crowd::RESTART_HEADING,
            Trial::Permits => crowd::PERMITS_HEADING,
            Trial::Listing => listing::HEADING,
            Trial::Marks => marks::HEADING,
            Trial::Neighbours => neighbours::HEADING,
            Trial::Partitions => partitions::HEADING,
            Trial::Tables => tables::HEADING,
        });
        for &store in arguments.stores.iter().filter(|store| trial.applies_to(**store)) {
            let server = Server::start_with(store, Duration::ZERO, arguments.login).await?;
            // PostgreSQL gives each client a process.
            let clients = if store == Store::Postgres { 200 } else { 1000 } / arguments.shrink;
            match trial {
                Trial::Holding => holding::measure(&server, arguments.ttl).await?,
                Trial::Waiting => waiting::measure(&server).await?,
                Trial::Names => names::measure(&server).await?,
                Trial::Crowd => crowd::measure(&server, clients).await?,
                Trial::Restart => crowd::restart(&server, clients).await?,
                Trial::Permits => crowd::permits(&server, clients).await?,
                Trial::Listing => listing::measure(&server, 100_000 / arguments.shrink).await?,
                Trial::Marks => marks::measure(&server, 100_000 / arguments.shrink).await?,
                Trial::Neighbours => neighbours::measure(&server, 1_000_000 / arguments.shrink).await?,
                Trial::Partitions => partitions::measure(&server, 50 / arguments.shrink).await?,
                Trial::Tables => tables::measure(&server, 100_000 / arguments.shrink).await?,
            }
        }
    }
    Ok(())
}
