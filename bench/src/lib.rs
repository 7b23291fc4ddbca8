//! What the benchmarks share. `docs/performance.md` gives their method and results.

pub mod contender;
pub mod samples;
pub mod server;
pub mod workload;

use std::time::Duration;

pub use leasehold_testbed::{Error, Result};
use rustix::time::{ClockId, clock_gettime};

/// The processor time that this process, with all its clients, has used.
pub fn processor_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// Begins a Markdown table.
pub fn print_heading(heading: &str) {
    println!("\n{heading}\n{}|", "|---".repeat(heading.matches('|').count() - 1));
}
