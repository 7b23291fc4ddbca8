//! For testing code that uses locks, with no server and no real waiting.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use leasehold_core::{ClientBuilder, RouteSpec, StorePolicy};
#[doc(inline)]
pub use leasehold_memory::{MemoryBackend, MemoryStore};

use crate::backend::{AfterDataLoss, Clock};
use crate::{Config, Consistency, Locks, Result};

/// A store of one test's own, which the test can break.
///
/// It and its clients run on the caller's tokio runtime and clock, so paused time works. Unlike any other
/// client, they stop renewing while that runtime is blocked.
///
/// ```
/// use std::time::Duration;
///
/// use leasehold::testing::TestStore;
/// use leasehold::{ErrorKind, Loss};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> leasehold::Result<()> {
/// // In a #[tokio::test(start_paused = true)]:
/// let store = TestStore::new().cp();
/// let locks = store.client()?;
///
/// let guard = locks.request("payments/7").require_cp().acquire().await?;
/// tokio::time::sleep(Duration::from_secs(3600)).await;
/// assert!(guard.is_held());
/// store.lose("payments/7");
/// assert_eq!(guard.loss(), Some(Loss::Removed));
///
/// store.set_available(false);
/// assert_eq!(locks.lock("payments/8").await.unwrap_err().kind(), ErrorKind::Unavailable);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct TestStore {
    store: MemoryStore,
    ttl: Duration,
    /// The stores that routes can name beside this one.
    others: BTreeMap<String, TestStore>,
    routes: Vec<RouteSpec>,
}

impl TestStore {
    /// An empty store with the default settings, which is not CP.
    pub fn new() -> Self {
        let store = MemoryStore::with_clock(Clock::tokio());
        Self { store, ttl: StorePolicy::default().ttl, others: BTreeMap::new(), routes: Vec::new() }
    }

    /// Makes it pass for a CP store, with clients made from now on.
    #[must_use]
    pub fn cp(self) -> Self {
        self.store.pose_as(Consistency::Cp);
        self
    }

    /// Sets the TTL of clients made from now on, from 1 second to 1 day.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Sets the store's date, which schedules go by. It moves on from there with the runtime's clock.
    #[must_use]
    pub fn starting_at(self, date: SystemTime) -> Self {
        self.store.set_date(date);
        self
    }

    /// Gives the routes of a config, such as the application's own, to clients made from now on. This store stands for
    /// `default`, and each other that a route names must be [added](Self::store). `from` and `also` are left out.
    pub fn routes(mut self, config: &Config) -> Result<Self> {
        self.routes = config.route_specs()?;
        for route in &mut self.routes {
            route.from = None;
            route.also = None;
        }
        Ok(self)
    }

    /// Has `store` stand for the store of this name, in clients made from now on.
    #[must_use]
    pub fn store(mut self, name: impl Into<String>, store: &Self) -> Self {
        self.others.insert(name.into(), store.clone());
        self
    }

    /// Makes a client. Several clients stand for several processes. It fails outside a tokio runtime, and for routes
    /// that the stores do not fit.
    pub fn client(&self) -> Result<Locks> {
        self.linked_client().map(|(locks, _)| locks)
    }

    /// Makes a [client](Self::client) that can be cut off while others go on.
    pub fn linked_client(&self) -> Result<(Locks, TestLink)> {
        let link = TestLink { is_cut: Arc::default() };
        let mut stores = BTreeMap::from([("default", self)]);
        stores.extend(self.others.iter().map(|(name, store)| (name.as_str(), store)));
        let mut client = ClientBuilder::on_current_runtime()?;
        for (name, Self { store, ttl, .. }) in stores {
            crate::config::check_ttl(*ttl).map_err(crate::Error::misconfigured)?;
            let mut policy = StorePolicy::default();
            policy.ttl = *ttl;
            // A loss that a test stages is of one lock, and must not pause the others.
            policy.after_data_loss = AfterDataLoss::Grant;
            let backend = MemoryBackend::new(store.behind(link.is_cut.clone()), *ttl, client.runtime());
            client.store(name, Arc::new(backend), policy);
        }
        Ok((Locks(client.build(&self.routes)?), link))
    }

    /// Makes the holders of a lock lose it at once. Returns whether it had any.
    pub fn lose(&self, name: impl AsRef<str>) -> bool {
        self.store.remove_holders(name.as_ref())
    }

    /// Frees a lock behind its holders' backs, who think that they hold it until their next renewal. Only the fencing
    /// token stops such a holder. Returns whether it had any.
    pub fn lose_unnoticed(&self, name: impl AsRef<str>) -> bool {
        self.store.forget_holders(name.as_ref())
    }

    /// Makes every request fail as unavailable, or work again. Holders lose their locks when their leases run out.
    pub fn set_available(&self, available: bool) {
        self.store.set_available(available);
    }
}

impl Default for TestStore {
    fn default() -> Self {
        Self::new()
    }
}

/// One client's way to its [`TestStore`]s.
#[derive(Clone, Debug)]
pub struct TestLink {
    is_cut: Arc<AtomicBool>,
}

impl TestLink {
    /// Makes this client's requests fail as unavailable. It loses its locks when their leases run out.
    pub fn cut(&self) {
        self.is_cut.store(true, Relaxed);
    }

    /// Makes its requests work again.
    pub fn heal(&self) {
        self.is_cut.store(false, Relaxed);
    }
}
