//! What the backend's calls and background tasks share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use leasehold_core::Result;
use leasehold_core::backend::kit::KeyTemplate;
use leasehold_core::backend::{Runtime, Settings};

use crate::claims::Claims;
use crate::connection::Cluster;
use crate::lanes::Lanes;
use crate::layout::Layout;
use crate::survey::Survey;

/// One client's state in one namespace.
pub(crate) struct Namespace {
    pub runtime: Runtime,
    pub cluster: Arc<Cluster>,
    pub layout: Layout,
    pub lanes: Lanes,
    pub claims: Claims,
    pub survey: Survey,
    /// Whether the record, when last read, kept out the clients that know only layout 1.
    pub excludes_layout_1: AtomicBool,
}

impl Namespace {
    /// See [`Layout::mutex`].
    pub fn new(settings: Settings, runtime: Runtime, mutex: Option<KeyTemplate>) -> Result<Self> {
        let mut layout = Layout::new(&settings.namespace, settings.scratch.as_deref());
        layout.mutex = mutex;
        let cluster = Cluster::new(settings, layout.clone(), runtime.clone())?;
        Ok(Self {
            lanes: Lanes::new(cluster.clone()),
            claims: Claims::new(cluster.history.clone()),
            survey: Survey::default(),
            excludes_layout_1: AtomicBool::new(false),
            runtime,
            cluster,
            layout,
        })
    }
}
