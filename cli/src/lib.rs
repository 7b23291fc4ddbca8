//! The leasehold command as a library. [`main`] is all of it, for a program that adds backends of its own.
//!
//! The default feature `full` includes every built-in backend. Without it, the command has those that are turned
//! on in the `leasehold` crate.

#[cfg(not(unix))]
compile_error!("the leasehold command needs Unix process groups and signals");

mod arguments;
mod check;
mod cutover;
mod evict;
mod failure;
mod job;
mod list;
mod output;
mod recovery;
mod run;
mod service;
mod signals;
mod sql;
mod stores;
mod verify;

use std::cell::LazyCell;
use std::process::ExitCode;
use std::sync::Arc;

use clap::CommandFactory;
use leasehold::LocksBuilder;

use crate::arguments::{Action, Arguments};
use crate::failure::{Failure, Result};
use crate::stores::{Extend, Stores};

/// Does what the process's arguments say, and returns its exit status. Each client is built by way of `extend`,
/// which may add backends, their URL schemes, and sources of credentials.
///
/// Make it the whole of `fn main`, outside any async runtime: the program is started again as the guardian
/// of each command that it runs.
///
/// ```no_run
/// # use leasehold::backend::{Runtime, Settings};
/// # fn open(_: Settings, _: Runtime) -> leasehold::Result<leasehold::testing::MemoryBackend> { unimplemented!() }
/// fn main() -> std::process::ExitCode {
///     leasehold_cli::main(|builder| builder.backend("mine", open))
/// }
/// ```
pub fn main(extend: impl Fn(LocksBuilder) -> LocksBuilder + Send + Sync + 'static) -> ExitCode {
    let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => match job::guardian::own_socket() {
            Some(socket) => runtime.block_on(job::guardian::serve(socket)),
            None => runtime.block_on(load_and_run(Arguments::read(), Arc::new(extend))),
        },
        Err(cause) => Err(Failure::system("start", cause)),
    };
    ExitCode::from(outcome.unwrap_or_else(output::report))
}

/// The config is loaded only for the actions that use it.
async fn load_and_run(Arguments { source, action }: Arguments, extend: Extend) -> Result<u8> {
    let loaded = LazyCell::new(|| Stores::load(source, extend));
    let stores = || loaded.as_ref().map_err(Failure::clone);
    run_action(action, stores).await.map_err(|failure| match stores() {
        Ok(stores) => stores.explain(failure),
        Err(_) => failure,
    })
}

async fn run_action<'a>(action: Action, stores: impl Fn() -> Result<&'a Stores>) -> Result<u8> {
    match action {
        Action::Run(options) => run::run(stores()?, &options).await,
        Action::Keep { partitions, job } => service::keep(stores()?, partitions, &job).await,
        Action::Schedule { zone, cron, job } => service::schedule(stores()?, &cron, &zone, &job).await,
        Action::List { prefix, json } => {
            stores()?.with_client(async |locks| list::list(locks, &prefix, json).await).await
        }
        Action::Evict { name, token: Some(token), now, .. } => {
            stores()?.with_client(async |locks| evict::evict(locks, &name, token, now).await).await
        }
        Action::Evict { name, .. } => {
            stores()?.with_client(async |locks| evict::clear_mark(locks, &name).await).await
        }
        Action::Resume => stores()?.with_client(recovery::resume).await,
        Action::Upgrade => stores()?.with_client(recovery::upgrade).await,
        Action::Cutover { wait, abandon: false, prefix } => {
            stores()?.with_client(async |locks| cutover::close(locks, &prefix, wait).await).await
        }
        Action::Cutover { abandon: true, prefix, .. } => {
            stores()?.with_client(async |locks| cutover::abandon(locks, &prefix).await).await
        }
        Action::Check { json } => check::check(stores(), json).await,
        Action::Verify => verify::verify(stores()?).await,
        Action::Sql { script } => output::print(script.text()).map(|_| 0),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "leasehold", &mut script);
            output::print(String::from_utf8_lossy(&script)).map(|_| 0)
        }
    }
}
