//! A server's clock.

use std::time::{Duration, SystemTime};

use leasehold_core::Result;
use leasehold_core::backend::StoreTime;

use crate::connection::{Pool, Request};
use crate::error::unexpected;

/// The time of the server that has the namespace's record.
pub(crate) async fn read(pool: &Pool) -> Result<StoreTime> {
    let (seconds, microseconds) = pool.query(Request::command(0, redis::cmd("TIME"))).await?;
    let since_1970 = Duration::from_secs(seconds).saturating_add(Duration::from_micros(microseconds));
    let at =
        SystemTime::UNIX_EPOCH.checked_add(since_1970).ok_or_else(|| unexpected("a time out of range"))?;
    Ok(StoreTime::new(at, Duration::from_micros(1)))
}
