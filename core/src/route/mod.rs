//! Which store serves a name, and on what terms. During a move, or with `also`, a lock is held in two stores.

pub(crate) mod cutover;
mod grant;
pub(crate) mod moving;
mod table;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use grant::{Grant, HeldClaims};
pub use table::RouteSpec;
pub(crate) use table::Routes;

use crate::Guarantees;
use crate::ledger::Scope;
use crate::store::Store;
use crate::telemetry::RouteMetrics;

pub(crate) struct Route {
    pub(crate) scope: Arc<Scope>,
    pub(crate) store: Arc<Store>,
    /// The old store, while the route's locks are being moved.
    pub(crate) from: Option<Arc<Store>>,
    /// A store with another library's locks, which are taken too.
    pub(crate) also: Option<Arc<Store>>,
    pub(crate) generation: u8,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) metrics: Arc<RouteMetrics>,
}

impl Route {
    /// While a config has `from`, some locks may rest on the old store alone, so it counts too.
    pub(crate) fn guarantees(&self) -> Guarantees {
        self.stores().fold(self.store.guarantees, |weakest, store| weakest.weakest(store.guarantees))
    }

    /// How many requests in a row take so many free locks: for each, one in each store, and during a move a read of the
    /// record.
    pub(crate) fn requests(&self, locks: usize) -> u32 {
        let each = 1 + 2 * u32::from(self.from.is_some()) + u32::from(self.also.is_some());
        each.saturating_mul(locks.try_into().unwrap_or(u32::MAX))
    }

    /// Its stores, in the order in which they are claimed.
    pub(crate) fn stores(&self) -> impl Iterator<Item = &Arc<Store>> {
        self.own_stores().chain(&self.also)
    }

    /// Those of them that keep leasehold's own locks.
    pub(crate) fn own_stores(&self) -> impl Iterator<Item = &Arc<Store>> {
        self.from.iter().chain([&self.store])
    }

    /// Whether its calls for the name go through two stores of leasehold's, as far as this client knows.
    fn is_moving(&self, name: &str) -> bool {
        self.from.is_some() && !moving::is_known_closed(self, name)
    }

    /// Whether a call for the name asks more than one store.
    pub(crate) fn has_two_stores(&self, name: &str) -> bool {
        self.also.is_some() || self.is_moving(name)
    }

    /// The store whose permits a call for the name would have to wait for. There is none if the name has a line, in
    /// which the call may need no request, or learn that the lock is busy.
    pub(crate) fn overloaded_store(&self, name: &str) -> Option<&Arc<Store>> {
        let old = self.from.iter().filter(|_| self.is_moving(name));
        let overloaded =
            old.chain([&self.store]).chain(&self.also).find(|store| store.is_overloaded(name))?;
        self.stores().all(|store| !store.has_line(name)).then_some(overloaded)
    }

    pub(crate) fn uses(&self, store: &Arc<Store>) -> bool {
        self.stores().any(|own| Arc::ptr_eq(own, store))
    }
}
