//! A server's clock.

use std::time::{Duration, SystemTime};

use leasehold_core::Result;
use leasehold_core::backend::StoreTime;

use crate::connection::{Pool, Request};

/// The time of the server that has the namespace's record.
pub(crate) async fn read(pool: &Pool) -> Result<StoreTime> {
    let time = pool.query(Request::command(0, redis::cmd("TIME"))).await?;
    Ok(StoreTime::new(parse(time), Duration::from_micros(1)))
}

/// Reads the reply to `TIME`.
pub(crate) fn parse((seconds, microseconds): (u32, u32)) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()) + Duration::from_micros(microseconds.into())
}
