//! The [`LockBackend`] itself.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::backend::{
    Claim, ClaimId, Diagnosis, LockBackend, Page, Placement, Record, Remains, Runtime, Scan, Schedule,
    Settings, async_trait,
};
use leasehold_core::{Consistency, Guarantees, Result};

use crate::connection::{Dialer, Sessions};
use crate::hints::Hints;
use crate::layout::Layout;
use crate::ledger::Ledger;
use crate::login::Login;
use crate::{acquire, diagnose, inspect, record, release, renew, wait};

/// A lease counts from five heartbeats before the one that proves it. At this rate a claim always has half
/// a TTL left, which covers an outage of a quarter and the reconnect.
pub(crate) const RENEWALS_PER_TTL: u32 = 15;

/// Locks in one namespace of a ZooKeeper ensemble.
pub struct ZooKeeperBackend(Arc<Store>);

/// What the backend's calls and its tasks share.
pub(crate) struct Store {
    pub layout: Layout,
    pub dialer: Dialer,
    pub sessions: Sessions,
    pub ledger: Ledger,
    pub hints: Hints,
    pub runtime: Runtime,
    /// The session timeout to ask for.
    pub ttl: Duration,
    pub request_timeout: Duration,
}

impl ZooKeeperBackend {
    /// Checks the settings. It connects on first use.
    pub fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        let login = Login::new(&settings)?;
        Ok(Self(Arc::new(Store {
            layout: Layout::new(&settings, login.as_ref())?,
            dialer: Dialer::new(&settings, login.as_ref(), runtime.clone())?,
            sessions: Sessions::default(),
            ledger: Ledger::default(),
            hints: Hints::new(),
            runtime,
            ttl: settings.ttl,
            request_timeout: settings.request_timeout,
        })))
    }
}

#[async_trait]
impl LockBackend for ZooKeeperBackend {
    fn guarantees(&self) -> Guarantees {
        Guarantees::queued(Consistency::Cp)
    }

    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        acquire::acquire(&self.0, claim, record.version).await
    }

    async fn wait(&self, claim: &Arc<Claim>) -> Result<()> {
        wait::wait(&self.0, claim).await
    }

    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
        renew::renew(&self.0, claims, timeout).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        release::release(&self.0, claim).await
    }

    async fn inspect(&self, scan: &Scan) -> Result<Page> {
        inspect::inspect(&self.0, scan).await
    }

    async fn evict(&self, name: &str, id: ClaimId) -> Result<bool> {
        release::evict(&self.0, name, id).await
    }

    async fn read_record(&self) -> Result<Option<Record>> {
        record::read(&self.0).await
    }

    async fn write_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        record::write(&self.0, expected, text).await
    }

    async fn erase(&self) -> Result<()> {
        record::erase(&self.0).await
    }

    async fn diagnose(&self) -> Result<Diagnosis> {
        diagnose::diagnose(&self.0).await
    }

    async fn close(&self, remains: Remains) {
        join_all(self.0.sessions.stop(remains)).await;
    }

    fn schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        schedule.renewals_per_ttl = RENEWALS_PER_TTL;
        schedule
    }
}

impl Drop for ZooKeeperBackend {
    fn drop(&mut self) {
        self.0.sessions.stop(Remains::LeaveToExpire);
    }
}

impl fmt::Debug for ZooKeeperBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZooKeeperBackend").field("root", &self.0.layout.root).finish_non_exhaustive()
    }
}
