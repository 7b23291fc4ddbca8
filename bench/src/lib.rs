//! What the benchmarks share. `docs/performance.md` gives their method and results.

pub mod contender;
pub mod samples;
pub mod server;
pub mod workload;

pub use leasehold_testbed::{Error, Result};

/// Begins a Markdown table.
pub fn print_heading(heading: &str) {
    println!("\n{heading}\n{}|", "|---".repeat(heading.matches('|').count() - 1));
}
