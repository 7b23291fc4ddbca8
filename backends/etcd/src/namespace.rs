//! What the backend's calls and background tasks share.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::kit::KeyTemplate;
use leasehold_core::backend::{Runtime, Settings};

use crate::claims::Claims;
use crate::connection::Cluster;
use crate::lanes::Lanes;
use crate::layout::Layout;

/// One client's state in one namespace.
pub(crate) struct Namespace {
    pub runtime: Runtime,
    pub cluster: Arc<Cluster>,
    pub layout: Layout,
    pub lanes: Lanes,
    pub claims: Claims,
}

impl Namespace {
    /// See [`Layout::mutex`].
    pub fn new(settings: Settings, runtime: Runtime, mutex: Option<KeyTemplate>) -> Result<Self> {
        let mut layout = Layout::new(&settings.namespace, settings.scratch.as_deref());
        layout.mutex = mutex;
        let cluster = Cluster::new(settings, layout.clone(), runtime.clone())?;
        Ok(Self { lanes: Lanes::new(cluster.clone()), claims: Claims::default(), runtime, cluster, layout })
    }
}
