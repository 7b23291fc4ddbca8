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
use crate::runtime::Moment;
use crate::store::{Permits, Store, Turn};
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
    /// For calls that ask two stores. While those are at one store, the other has permits to spare, so the stores'
    /// permits alone would let a whole flood begin.
    turns: Arc<Permits>,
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

    /// The stores that a call for the name asks.
    fn asked_stores(&self, name: &str) -> impl Iterator<Item = &Arc<Store>> {
        let old = self.from.as_ref().filter(|_| self.is_moving(name));
        old.into_iter().chain([&self.store]).chain(&self.also)
    }

    fn has_two_stores(&self, name: &str) -> bool {
        self.asked_stores(name).count() > 1
    }

    /// Where a call for the name must get a turn before it begins, if anywhere.
    pub(crate) fn turns_for(&self, name: &str, began: Moment) -> Option<&Arc<Permits>> {
        let turns = if self.has_two_stores(name) {
            &self.turns
        } else {
            self.store.overloaded_permits(name, began)?
        };
        // Behind other calls for the name it may need no request, or learn that the lock is busy.
        let is_alone = self.stores().all(|store| !store.has_calls(name));
        // With an open breaker it fails at once.
        let may_be_served = self.asked_stores(name).all(|store| store.breaker_is_closed(name));
        (is_alone && may_be_served).then_some(turns)
    }

    /// Passes on the turn of a call that begins. One of the route's own is first kept for as long as the slowest store
    /// would take over all the requests of a lock, which leaves that store room for their releases.
    pub(crate) fn use_turn(&self, turn: Turn, name: &str) {
        if self.has_two_stores(name) {
            let slowest = self.asked_stores(name).map(|store| store.latency(name)).max().unwrap_or_default();
            turn.pass_on_after(slowest, self.requests(1));
        } else {
            turn.pass_on();
        }
    }

    pub(crate) fn uses(&self, store: &Arc<Store>) -> bool {
        self.stores().any(|own| Arc::ptr_eq(own, store))
    }
}
