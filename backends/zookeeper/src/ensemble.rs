//! What the backend's calls and tasks share.

use leasehold_core::Result;
use leasehold_core::backend::{Runtime, Settings};
use tokio::sync::Semaphore;

use crate::anchor::Anchor;
use crate::claims::Claims;
use crate::connection::{Dialer, Sessions};
use crate::hints::Hints;
use crate::layout::Layout;

/// How many waiters read their queues and set their watches at once. After a change of link all of them do, and the
/// heartbeat must not stand behind them.
const LOOKS: usize = 64;

/// One namespace of an ensemble, as this client knows it.
pub struct Ensemble {
    pub layout: Layout,
    pub dialer: Dialer,
    pub sessions: Sessions,
    pub claims: Claims,
    pub hints: Hints,
    pub anchor: Anchor,
    /// The turns of the waiters that have requests to make.
    pub looks: Semaphore,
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
            anchor: Anchor::default(),
            looks: Semaphore::new(LOOKS),
            runtime,
        })
    }
}
