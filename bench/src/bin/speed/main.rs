//! Grants a second, beside each store's floor and peer.

mod report;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use leasehold_bench::contender::Contender;
use leasehold_bench::server::{Server, Store};
use leasehold_bench::workload::Workload;
use leasehold_bench::{Result, processor_time};

use crate::report::Series;

/// Measures leasehold beside each store's floor and peer, in rounds that take turns.
#[derive(Parser)]
struct Arguments {
    /// The stores to measure
    #[arg(default_values = ["redis", "etcd", "zookeeper", "postgres"])]
    stores: Vec<Store>,
    /// Measure only this workload
    #[arg(long)]
    workload: Option<Workload>,
    /// How many rounds count, after one that warms up
    #[arg(long, default_value_t = 7)]
    rounds: usize,
    /// How long each contender runs in a round
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    length: Duration,
    /// Network delay to add to each round trip
    #[arg(long, default_value = "1ms", value_parser = humantime::parse_duration)]
    delay: Duration,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let workloads = arguments.workload.as_ref().map_or(Workload::value_variants(), std::slice::from_ref);
    let mut ratios = Vec::new();
    for &store in &arguments.stores {
        let server = Server::start(store, arguments.delay).await?;
        if store == Store::Zookeeper {
            warm_up_the_jvm(&server).await?;
        }
        report::print_heading(&server.deployment.version().await?, arguments.delay);
        for &workload in workloads {
            let all = measure(&server, workload, &arguments).await?;
            all.iter().for_each(|series| series.print(store, workload));
            ratios.extend(report::ratios(store, workload, &all));
        }
    }
    report::print_ratios(&ratios);
    Ok(())
}

async fn warm_up_the_jvm(server: &Server) -> Result<()> {
    for contender in [Contender::Ours, Contender::Floor, Contender::Peer] {
        Workload::Spread.connect(contender, server).await?.run(Duration::from_secs(5)).await?;
    }
    Ok(())
}

/// The [`Series::costs`] of everything so far.
async fn costs(server: &Server) -> Result<[f64; 3]> {
    let [its, own] = [server.processor_time()?, processor_time()?].map(|time| time.as_micros() as f64);
    Ok([server.requests().await? as f64, its, own])
}

async fn measure(server: &Server, workload: Workload, arguments: &Arguments) -> Result<Vec<Series>> {
    let mut teams = Vec::new();
    for contender in [Contender::Ours, Contender::Floor, Contender::Peer, Contender::Advisory] {
        if matches!(contender, Contender::Ours | Contender::Peer)
            || contender == report::rival(server.store, workload)
        {
            let mut team = workload.connect(contender, server).await?;
            team.run(arguments.length).await?;
            teams.push((team, Series { contender, rounds: Vec::new(), costs: [0.0; 3] }));
        }
    }
    for _ in 0..arguments.rounds {
        for (team, series) in &mut teams {
            let before = costs(server).await?;
            series.rounds.push(team.run(arguments.length).await?);
            let after = costs(server).await?;
            series.costs = std::array::from_fn(|at| series.costs[at] + after[at] - before[at]);
        }
        // So that none always runs in the wake of the same other.
        teams.reverse();
    }
    if arguments.rounds % 2 == 1 {
        teams.reverse();
    }
    Ok(teams.into_iter().map(|(_, series)| series).collect())
}
