//! What `leasehold run` adds to a command's time, beside `etcdctl lock`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use leasehold_bench::Result;
use leasehold_bench::samples::Samples;
use leasehold_bench::server::{Server, Store, TTL};

/// Times `true` alone and under an uncontended lock, in turns. It needs etcdctl.
#[derive(Parser)]
struct Arguments {
    /// The leasehold program
    #[arg(long, env = "LEASEHOLD_PROGRAM")]
    program: PathBuf,
    /// How many runs of each count, after a tenth as many that warm up
    #[arg(long, default_value_t = 200)]
    runs: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (Arguments { program, runs }, folder) = (Arguments::parse(), tempfile::tempdir()?);
    let (mut servers, mut rows) =
        (Vec::new(), vec![("nothing".to_owned(), Command::new("true"), Vec::new())]);
    for &store in Store::value_variants() {
        let (server, config) =
            (Server::start(store, Duration::ZERO).await?, folder.path().join(format!("{store:?}.toml")));
        std::fs::write(&config, server.config(TTL))?;
        rows.push((format!("`leasehold run` on {store:?}"), ours(&program, &config), Vec::new()));
        if store == Store::Etcd {
            rows.push(("`etcdctl lock`".to_owned(), etcdctl(&server.address()), Vec::new()));
        }
        servers.push(server);
    }
    for _ in 0..runs / 10 + runs {
        for (name, command, times) in &mut rows {
            let began = Instant::now();
            let status = command.stdin(Stdio::null()).status().map_err(|error| format!("{name}: {error}"))?;
            if !status.success() {
                return Err(format!("{name}: {status}").into());
            }
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
    }
    println!("| `true` under | p50 ms | p99 ms |\n|---|---|---|");
    for (name, _, times) in rows {
        let times: Samples = times.into_iter().skip(runs / 10).collect();
        println!("| {name} | {:.1} | {:.1} |", times.median(), times.quantile(0.99));
    }
    Ok(())
}

fn ours(program: &Path, config: &Path) -> Command {
    let mut command = Command::new(program);
    command.arg("--config").arg(config).args(["run", "job", "--", "true"]);
    command
}

fn etcdctl(address: &str) -> Command {
    let mut command = Command::new("etcdctl");
    command.env("ETCDCTL_API", "3").args(["--endpoints", address, "lock", "job", "--", "true"]);
    command
}
