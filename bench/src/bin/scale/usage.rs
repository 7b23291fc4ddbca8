//! The memory and processor time that this process uses, and the requests that it makes.

use std::alloc::System;
use std::time::Duration;

use cap::Cap;
use leasehold_bench::server::Server;
use leasehold_bench::{Result, processor_time};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Bytes that are allocated now.
pub fn heap() -> f64 {
    HEAP.allocated() as f64
}

/// What the clients cost while the caller does nothing.
pub struct Idle {
    pub percent_of_a_core: f64,
    pub requests: u64,
}

pub async fn idle(server: &Server, length: Duration) -> Result<Idle> {
    let (requests, before) = (server.requests().await?, processor_time()?);
    tokio::time::sleep(length).await;
    let percent_of_a_core = 100.0 * (processor_time()? - before).div_duration_f64(length);
    Ok(Idle { percent_of_a_core, requests: server.requests().await? - requests })
}
