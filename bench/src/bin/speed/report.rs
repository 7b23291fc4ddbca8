//! The measured figures and their ratios, as Markdown tables.

use std::time::Duration;

use leasehold_bench::contender::Contender;
use leasehold_bench::samples::Samples;
use leasehold_bench::server::Store;
use leasehold_bench::workload::{Round, Workload};

/// One contender's rounds of one workload.
pub struct Series {
    pub contender: Contender,
    pub rounds: Vec<Round>,
    /// The requests that the server counted, and the microseconds of processor time of the server and of the clients.
    pub costs: [f64; 3],
}

pub fn print_heading(version: &str, delay: Duration) {
    println!("\n{version}, with {delay:?} added to a round trip");
    leasehold_bench::print_heading(
        "| workload | lock | grants/s | p50 ms | p99 ms | max ms | requests | server µs | client µs | fairness |",
    );
}

impl Series {
    fn of(&self, figure: impl Fn(&Round) -> f64) -> Samples {
        self.rounds.iter().map(figure).collect()
    }

    pub fn print(&self, store: Store, workload: Workload) {
        let [p50, p99, most] = [0.5, 0.99, 1.0].map(|share| self.of(|it| it.waits.quantile(share)).median());
        let cycles: usize = self.rounds.iter().map(|round| round.cycles).sum();
        let [requests, server, client] = self.costs.map(|cost| cost / cycles as f64);
        println!(
            "| {} | {} | {} | {p50:.2} | {p99:.2} | {most:.1} | {requests:.2} | {server:.0} | {client:.0} | {:.2} |",
            workload.name(),
            self.contender.name(store),
            self.of(|round| round.rate).with_range(0),
            self.of(|round| round.fairness).median(),
        );
    }
}

/// Whom leasehold is compared with in a workload.
pub fn rival(store: Store, workload: Workload) -> Contender {
    match (workload, store) {
        (Workload::Solo, _) | (Workload::Hot, Store::Redis) | (Workload::Spread, Store::Postgres) => {
            Contender::Floor
        }
        (Workload::Hot | Workload::HotLocal, Store::Postgres) => Contender::Advisory,
        _ => Contender::Peer,
    }
}

/// A row for each ratio of the workload. They are taken within each round.
pub fn ratios(store: Store, workload: Workload, all: &[Series]) -> Vec<String> {
    let rival = rival(store, workload);
    let rounds = |wanted| all.iter().filter(move |it| it.contender == wanted).flat_map(|it| &it.rounds);
    let row = |what: &str, figure: fn(&Round) -> f64| {
        let pairs = rounds(Contender::Ours).zip(rounds(rival));
        let ratios: Samples = pairs.map(|(ours, its)| figure(ours) / figure(its)).collect();
        format!(
            "| {store:?} | {} | {what} ÷ {} | {} |",
            workload.name(),
            rival.name(store),
            ratios.with_range(2)
        )
    };
    let mut rows = vec![row("rate", |round| round.rate)];
    if (store, workload) == (Store::Redis, Workload::Hot) {
        rows.push(row("p99 wait", |round| round.waits.quantile(0.99)));
    }
    rows
}

pub fn print_ratios(rows: &[String]) {
    println!("\n| store | workload | ratio | measured |\n|---|---|---|---|");
    for row in rows {
        println!("{row}");
    }
}
