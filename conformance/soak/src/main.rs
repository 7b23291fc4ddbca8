//! The soak's command line. The same program is each of its clients.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use leasehold_soak::{Result, Soak, Target, client};
use tokio::runtime::Builder;

/// Runs lock clients on real servers under random faults, and checks their history.
#[derive(Parser)]
struct Arguments {
    /// The servers to start
    #[arg(required_unless_present = "client")]
    target: Option<Target>,
    /// Decides the faults and the clients' choices [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// For how long faults strike
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Save the whole history in a temporary file, as a failure does
    #[arg(long)]
    keep_history: bool,
    #[arg(long, hide = true)]
    client: Option<String>,
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("leasehold-soak: {error}");
        ExitCode::FAILURE
    })
}

fn run(arguments: Arguments) -> Result<ExitCode> {
    let Some(target) = arguments.target else {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(client::run(&arguments.client.unwrap_or_default()));
        // A read of the standard input cannot be cancelled.
        runtime.shutdown_background();
        return outcome.map(|()| ExitCode::SUCCESS);
    };
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let soak = Soak { target, seed, duration: arguments.duration };
    println!("{soak}");
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let summary = runtime.block_on(soak.run(std::env::current_exe()?))?;
    println!("{summary}");
    if arguments.keep_history || !summary.passed() {
        let (mut file, path) = tempfile::Builder::new().prefix("leasehold-history-").tempfile()?.keep()?;
        file.write_all(summary.history().to_string().as_bytes())?;
        println!("The whole history is in {}", path.display());
    }
    Ok(if summary.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
