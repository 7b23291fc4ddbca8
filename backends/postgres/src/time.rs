//! The primary's clock, by which leases and marks end.

use std::time::Duration;

use leasehold_core::backend::StoreTime;
use leasehold_core::{Error, Result};

use crate::connection::Access;
use crate::error::column;
use crate::store::Store;

pub(crate) async fn time(store: &Store) -> Result<StoreTime> {
    let query = "SELECT clock_timestamp() AS now WHERE NOT pg_is_in_recovery()";
    let rows = store.run(Access::Server, query, &[]).await?;
    let row = rows.first().ok_or_else(|| Error::unavailable("a standby has answered"))?;
    Ok(StoreTime::new(column(row, "now")?, Duration::from_micros(1)))
}
