//! Deletes the claims and marks that have ended under names that nobody asks for again.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::Moment;
use parking_lot::Mutex;
use tokio_postgres::types::Type;

use crate::connection::IfAbsent;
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
        let (now, mut last, store) = (store.runtime.now(), self.last.lock(), store.clone());
        last.is_none_or(|last| now - last >= store.settings.ttl).then(|| {
            *last = Some(now);
            async move {
                let (call, most) = ("CALL leasehold_sweep($1, $2, NULL)", [(&BATCH as _, Type::INT4)]);
                while column::<i32>(store.call(IfAbsent::NoRows, call, &most).await?.first(), "swept")?
                    == BATCH
                {}
                Ok(())
            }
        })
    }
}
