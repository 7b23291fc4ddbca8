//! The leader's clock and zxid, which show only in the stat of a node that was just written.

use std::time::{Duration, UNIX_EPOCH};

use leasehold_core::backend::StoreTime;
use leasehold_core::{ErrorKind, Result};
use zookeeper_client::Stat;

use crate::connection::Link;
use crate::ensemble::Ensemble;
use crate::probe::Probe;

/// The stat of a write that is made now. It leaves no node behind.
pub async fn latest_write(ensemble: &Ensemble, link: &Link) -> Result<Stat> {
    let seen = ensemble.history.seen();
    if let Some(stat) = link.touch(&ensemble.layout.locks).await? {
        ensemble.history.observe(seen, stat);
        return Ok(stat);
    }
    let (probe, stat) = Probe::create(&ensemble.layout, link).await?;
    probe.delete().await?;
    Ok(stat)
}

/// The time since 1970.
pub async fn now(ensemble: &Ensemble, link: &Link) -> Result<Duration> {
    Ok(since_epoch(latest_write(ensemble, link).await?.mtime))
}

/// Gives `None` to a login that may not write.
pub async fn store_time(ensemble: &Ensemble, link: &Link) -> Result<Option<StoreTime>> {
    match now(ensemble, link).await {
        Ok(now) => Ok(UNIX_EPOCH.checked_add(now).map(|at| StoreTime::new(at, Duration::from_millis(1)))),
        Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
        Err(error) => Err(error),
    }
}

/// Reads a time of a node's stat.
pub fn since_epoch(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}
