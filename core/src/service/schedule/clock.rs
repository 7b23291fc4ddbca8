//! The clock that ticks follow.

use std::time::Duration;

use crate::backend::StoreTime;
use crate::store::Topic;
use crate::{Client, Result};

/// The time in the store that serves a name, or on this host if that store shows none.
pub(super) async fn store_time(client: &Client, name: &str) -> Result<StoreTime> {
    let store = &client.routes().of(name)?.store;
    let shown =
        store.dispatcher.request(Topic::Name(name), |backend| async move { backend.time().await }).await?;
    Ok(shown.unwrap_or_else(|| StoreTime::new(client.runtime().date(), Duration::ZERO)))
}
