//! What a client is to do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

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
