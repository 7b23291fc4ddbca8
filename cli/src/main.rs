//! The leasehold command: flock for a cluster.

#[cfg(not(unix))]
compile_error!("the leasehold command needs Unix process groups and signals");

mod arguments;
mod check;
mod cutover;
mod evict;
mod failure;
mod list;
mod output;
mod run;
mod signals;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use leasehold::{Config, Locks};

use crate::arguments::{Action, Arguments};
use crate::failure::{Failure, Result, status};

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == run::guardian::NAME) {
        run::guardian::serve();
        return ExitCode::SUCCESS;
    }
    let arguments = Arguments::parse();
    let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime.block_on(perform(arguments)),
        Err(cause) => Err(Failure::system("start", cause)),
    };
    ExitCode::from(outcome.unwrap_or_else(Failure::report))
}

async fn perform(Arguments { config, action }: Arguments) -> Result<u8> {
    let config = || load(config);
    match action {
        Action::Run(terms) => run::run(&config()?, &terms).await,
        Action::List { prefix, json } => {
            with_client(&config()?, async |locks| list::list(locks, &prefix, json).await).await
        }
        Action::Evict { name, token } => {
            with_client(&config()?, async |locks| evict::evict(locks, &name, token).await).await
        }
        Action::Cutover { wait, abandon: false, prefix } => {
            with_client(&config()?, async |locks| cutover::close(locks, &prefix, wait).await).await
        }
        Action::Cutover { abandon: true, prefix, .. } => {
            with_client(&config()?, async |locks| cutover::abandon(locks, &prefix).await).await
        }
        Action::Check => {
            let config = config()?;
            with_client(&config, async |locks| check::check(&config, locks).await).await
        }
        Action::Verify => verify::verify(&config()?).await,
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "leasehold", &mut script);
            output::print(String::from_utf8_lossy(&script)).map(|_| 0)
        }
    }
}

fn load(file: Option<PathBuf>) -> Result<Config> {
    let missing = || Failure::new(status::USAGE, "no config: give --config FILE, or set LEASEHOLD_CONFIG");
    Ok(Config::from_file(file.ok_or_else(missing)?)?)
}

async fn with_client(config: &Config, work: impl AsyncFnOnce(&Locks) -> Result<u8>) -> Result<u8> {
    let locks = Locks::from_config(config).await?;
    let outcome = work(&locks).await;
    // Closing fails only over releases, and this client took no lock.
    let _ = locks.close_within(Duration::ZERO).await;
    outcome
}
