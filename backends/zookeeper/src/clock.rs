//! The leader's clock, which shows only in the stat of a node that was just written.

use std::time::{Duration, UNIX_EPOCH};

use leasehold_core::backend::StoreTime;
use leasehold_core::{ErrorKind, Result};

use crate::connection::Link;
use crate::layout::Layout;
use crate::probe::Probe;

/// The time since 1970.
pub async fn now(layout: &Layout, link: &Link) -> Result<Duration> {
    if let Some(stat) = link.touch(&layout.locks).await? {
        return Ok(since_epoch(stat.mtime));
    }
    let probe = Probe::create(layout, link).await?;
    let created = since_epoch(probe.stat.ctime);
    probe.delete(link).await?;
    Ok(created)
}

/// Gives `None` to a login that may not write.
pub async fn store_time(layout: &Layout, link: &Link) -> Result<Option<StoreTime>> {
    match now(layout, link).await {
        Ok(now) => Ok(UNIX_EPOCH.checked_add(now).map(|at| StoreTime::new(at, Duration::from_millis(1)))),
        Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
        Err(error) => Err(error),
    }
}

/// Reads a time of a node's stat.
pub fn since_epoch(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}
