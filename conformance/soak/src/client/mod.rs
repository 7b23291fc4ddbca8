//! A client process. It reports on its standard output, and takes orders on its standard input.

mod hold;
mod jobs;
mod plan;
mod service;
pub(crate) mod wire;
mod worker;

use std::sync::Arc;

use futures_util::future::join_all;
use leasehold::{Config, Locks};

pub use self::plan::{Job, Plan, busy_names};
use self::wire::Wire;
use self::worker::Worker;
use crate::Result;
use crate::history::{Event, Time};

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
