//! What the backend's calls and tasks share.

use leasehold_core::Result;
use leasehold_core::backend::{Runtime, Settings};

use crate::claims::Claims;
use crate::connection::{Dialer, Sessions};
use crate::hints::Hints;
use crate::layout::Layout;

/// One namespace of an ensemble, as this client knows it.
pub struct Ensemble {
    pub layout: Layout,
    pub dialer: Dialer,
    pub sessions: Sessions,
    pub claims: Claims,
    pub hints: Hints,
    pub runtime: Runtime,
}

impl Ensemble {
    pub fn new(layout: Layout, settings: Settings, runtime: Runtime) -> Result<Self> {
        Ok(Self {
            layout,
            sessions: Sessions::new(settings.request_timeout, runtime.clone()),
            dialer: Dialer::new(settings, runtime.clone())?,
            claims: Claims::default(),
            hints: Hints::new(),
            runtime,
        })
    }
}
