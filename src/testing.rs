//! For testing code that uses locks, with no server and no real waiting.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::{ClientBuilder, StorePolicy};
#[doc(inline)]
pub use leasehold_memory::{MemoryBackend, MemoryStore};

use crate::backend::Clock;
use crate::{Consistency, Locks, Result};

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
    policy: StorePolicy,
}

impl TestStore {
    /// An empty store with the default settings, which is not CP.
    pub fn new() -> Self {
        Self { store: MemoryStore::with_clock(Clock::tokio()), policy: StorePolicy::default() }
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
        self.policy.ttl = ttl;
        self
    }

    /// Makes a client. Several clients stand for several processes. It fails outside a tokio runtime.
    pub fn client(&self) -> Result<Locks> {
        crate::config::check_ttl(self.policy.ttl).map_err(crate::Error::misconfigured)?;
        let mut client = ClientBuilder::on_current_runtime()?;
        let backend = MemoryBackend::new(self.store.clone(), self.policy.ttl, client.runtime());
        client.store("default", Arc::new(backend), self.policy.clone());
        client.build(&[]).map(Locks)
    }

    /// Makes the holders of a lock lose it at once. Returns whether it had any.
    pub fn lose(&self, name: impl AsRef<str>) -> bool {
        self.store.remove_holders(name.as_ref())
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
