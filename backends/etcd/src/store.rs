//! What the backend's calls and background tasks share.

use leasehold_core::Result;
use leasehold_core::backend::{Runtime, Settings};
use parking_lot::Mutex;

use crate::connection::Cluster;
use crate::layout::Layout;
use crate::lease::Leases;
use crate::ledger::Ledger;

/// One client's state in one namespace.
pub(crate) struct Store {
    pub runtime: Runtime,
    pub cluster: Cluster,
    pub layout: Layout,
    pub leases: Leases,
    pub ledger: Mutex<Ledger>,
}

impl Store {
    pub fn new(settings: &Settings, runtime: Runtime) -> Result<Self> {
        Ok(Self {
            cluster: Cluster::new(settings, runtime.clone())?,
            layout: Layout::new(&settings.namespace),
            leases: Leases::new(settings.ttl),
            ledger: Mutex::default(),
            runtime,
        })
    }
}
