//! What an operator does about lost data: see a pause, end it, and upgrade a namespace so that its tokens survive.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::AfterDataLoss;
use crate::ledger::{Date, Ledger};
use crate::store::{Known, Store};
use crate::{Client, Result};

/// A store that has lost data, and grants nothing until every lease that it may have lost has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pause {
    /// The store's configured name.
    pub store: String,
    /// The sign of the loss.
    pub cause: String,
    /// How much longer the pause lasts.
    pub left: Duration,
}

impl Client {
    /// The pauses that the stores have recorded. It writes nothing.
    pub async fn pauses(&self) -> Result<Vec<Pause>> {
        let mut pauses = Vec::new();
        for store in self.own_stores() {
            let (_, ledger) = store.namespace.read_ledger().await?;
            pauses.extend(pause_in(store, &ledger).await?);
        }
        Ok(pauses)
    }

    /// Ends the pause of each store that has one. Returns their names.
    pub async fn resume(&self) -> Result<Vec<String>> {
        self.update_each(|ledger, _, now| ledger.history.resume(now)).await
    }

    /// Brings each store's namespace to the layout whose tokens follow the clock. Returns the names of those it changed.
    pub async fn upgrade(&self) -> Result<Vec<String>> {
        self.update_each(|ledger, known, _| {
            if known.needs_base {
                ledger.upgrade();
            }
        })
        .await
    }

    async fn update_each(&self, change: fn(&mut Ledger, &Known, Date)) -> Result<Vec<String>> {
        let mut changed = Vec::new();
        for store in self.own_stores() {
            // A namespace that has never been used is left so.
            if store.namespace.read_ledger().await?.0.is_some() && store.namespace.update(change).await? {
                changed.push(store.name.to_string());
            }
        }
        Ok(changed)
    }
}

/// The pause that a ledger has, if this client would keep to it.
pub(super) async fn pause_in(store: &Arc<Store>, ledger: &Ledger) -> Result<Option<Pause>> {
    if store.policy.after_data_loss != AfterDataLoss::Wait || !ledger.history.has_had_pause() {
        return Ok(None);
    }
    let namespace = store.namespace.clone();
    let clock = store.runtime.call(async move { namespace.read_clock().await });
    let (now, _) = clock.await.map_err(|error| error.in_store(&store.name))?;
    let pause = ledger.history.pause(now);
    Ok(pause.map(|(cause, left)| Pause { store: store.name.to_string(), cause: cause.into(), left }))
}
