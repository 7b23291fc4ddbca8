//! Deletes the claims and marks that have ended under names that nobody asks for again.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::Moment;
use parking_lot::Mutex;
use tokio_postgres::types::Type;

use crate::connection::Access;
use crate::error::column;
use crate::store::Store;

const BATCH: i32 = 5000;

/// A sweep reads the whole table, so a client that takes locks makes one per TTL.
#[derive(Default)]
pub(crate) struct Sweeper {
    last: Mutex<Option<Moment>>,
}

impl Sweeper {
    /// The sweep, if one is due. No lock depends on it, so a failure is left to the next.
    pub(crate) fn due(&self, store: &Arc<Store>) -> Option<impl Future<Output = Result<()>> + use<>> {
        let now = store.runtime.now();
        let mut last = self.last.lock();
        if last.is_some_and(|last| now - last < store.settings.ttl) {
            return None;
        }
        *last = Some(now);
        Some(sweep(store.clone()))
    }
}

async fn sweep(store: Arc<Store>) -> Result<()> {
    loop {
        let call = "CALL @schema@.leasehold_sweep($1, $2, NULL)";
        let rows = store.call(Access::Existing, call, &[(&BATCH, Type::INT4)]).await?;
        let Some(row) = rows.first() else { return Ok(()) };
        if column::<i32>(row, "swept")? < BATCH {
            return Ok(());
        }
    }
}
