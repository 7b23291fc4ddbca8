//! The measured figures and the goals, as Markdown tables.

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

/// Whom the workload's goal compares leasehold with.
pub fn rival(store: Store, workload: Workload) -> Contender {
    match (workload, store) {
        (Workload::Solo, _) | (Workload::Hot, Store::Redis) | (Workload::Spread, Store::Postgres) => {
            Contender::Floor
        }
        (Workload::Hot | Workload::HotLocal, Store::Postgres) => Contender::Advisory,
        _ => Contender::Peer,
    }
}

/// The least that leasehold's rate should be, as a multiple of the floor's or the peer's.
fn least_ratio(store: Store, workload: Workload) -> f64 {
    let [redis, etcd, zookeeper, postgres] = match workload {
        Workload::Solo => [0.9, 0.9, 0.9, 0.9],
        Workload::Spread => [1.0, 3.0, 2.0, 2.0],
        Workload::Hot => [1.0, 5.0, 1.75, 1.0],
        Workload::HotLocal => [3.0, 3.0, 3.0, 1.0],
    };
    match store {
        Store::Redis => redis,
        Store::Etcd => etcd,
        Store::Zookeeper => zookeeper,
        Store::Postgres => postgres,
    }
}

/// A row for each goal of the workload. Ratios are taken within each round.
pub fn goals(store: Store, workload: Workload, all: &[Series]) -> Vec<String> {
    let rival = rival(store, workload);
    let rounds = |wanted| all.iter().filter(move |it| it.contender == wanted).flat_map(|it| &it.rounds);
    let ratios = |figure: fn(&Round) -> f64| -> Samples {
        rounds(Contender::Ours).zip(rounds(rival)).map(|(ours, its)| figure(ours) / figure(its)).collect()
    };
    let row = |what: &str, goal: String, ratios: &Samples, met: bool| {
        let (workload, rival, verdict) =
            (workload.name(), rival.name(store), if met { "met" } else { "short" });
        format!(
            "| {store:?} | {workload} | {what} ÷ {rival} | {goal} | {} | {verdict} |",
            ratios.with_range(2)
        )
    };
    let (rates, least) = (ratios(|round| round.rate), least_ratio(store, workload));
    let mut rows = vec![row("rate", format!("≥ {least}"), &rates, rates.median() >= least)];
    if (store, workload) == (Store::Redis, Workload::Hot) {
        let (waits, most) = (ratios(|round| round.waits.quantile(0.99)), 0.25);
        rows.push(row("p99 wait", format!("≤ {most}"), &waits, waits.median() <= most));
    }
    rows
}

pub fn print_goals(rows: &[String]) {
    println!("\n| store | workload | ratio | goal | measured | |\n|---|---|---|---|---|---|");
    rows.iter().for_each(|row| println!("{row}"));
}
