//! A client process. It reports on its standard output, and takes orders on its standard input.

mod hold;
mod jobs;
mod service;
pub(crate) mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{Config, Locks};
use serde::{Deserialize, Serialize};

use self::jobs::Worker;
use self::wire::Wire;
use crate::Result;
use crate::history::{Event, Time};

/// One of the things that a client does side by side.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Job {
    /// Takes the [`busy_names`] under `prefix` briefly, in every way that the store offers.
    Mix { prefix: String },
    /// Queues for one name, and holds it for up to `longest`.
    Queue { name: String, longest: Duration },
    /// Tries names until one is free, and holds it for up to `longest`.
    Grab { names: Vec<String>, longest: Duration },
    /// Campaigns in an election, and leads for as long as it can.
    Lead { name: String },
    /// Runs a singleton, partitions and a schedule, under names that start with `prefix`.
    Serve { prefix: String },
    /// Runs the cutover of `prefix` once. If that fails, so does the process.
    Cutover { prefix: String },
}

/// The names that [`Job::Mix`] takes: three for writers and readers, and a semaphore.
pub fn busy_names(prefix: &str) -> [String; 4] {
    ["a", "b", "c", "pool"].map(|name| format!("{prefix}{name}"))
}

/// All that a client is told at its start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Its config, as TOML.
    pub config: String,
    /// What it does.
    pub jobs: Vec<Job>,
    /// The longest rest between two calls of a job.
    pub rest: Duration,
    /// Decides its choices.
    pub seed: u64,
}

/// Carries out a [`Plan`], given as JSON, and returns once the standard input has closed.
pub async fn run(plan: &str) -> Result<()> {
    // A panic in one of the library's background tasks would otherwise pass unseen.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));

    let plan: Plan = serde_json::from_str(plan)?;
    let locks = Locks::from_config(&Config::from_toml(&plan.config)?).await?;
    let wire = Arc::new(Wire::default());
    let mut rng = fastrand::Rng::with_seed(plan.seed);
    let work = join_all(plan.jobs.iter().enumerate().map(|(index, job)| {
        Worker { locks: &locks, wire: &wire, job: index, rest: plan.rest, rng: rng.fork() }.run(job)
    }));
    let mut orders = tokio::spawn(wire.clone().listen());
    tokio::select! {
        outcomes = work => outcomes.into_iter().collect::<Result<()>>()?,
        _ = &mut orders => return Err("the soak ended before this client's jobs".into()),
    }
    wire.note(Time::now(), Event::Idle);
    orders.await??;
    Ok(locks.close().await?)
}
