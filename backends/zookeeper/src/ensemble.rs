//! What the backend's calls and tasks share.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Runtime, Settings};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::anchor::Anchor;
use crate::claims::Claims;
use crate::connection::{Dialer, Sessions};
use crate::hints::Hints;
use crate::history::History;
use crate::layout::Layout;

/// How many waiters read their queues and set their watches at once. After a change of link all of them do, and the
/// heartbeat must not stand behind them. The client bounds every call but a wait.
const WATCH_PERMITS: usize = 64;

/// One namespace of an ensemble, as this client knows it.
pub struct Ensemble {
    pub layout: Layout,
    pub dialer: Arc<Dialer>,
    pub sessions: Sessions,
    pub claims: Claims,
    pub hints: Hints,
    pub anchor: Anchor,
    pub history: History,
    /// The version of the record when it was last read.
    pub record_version: Mutex<Option<u64>>,
    /// A waiter holds one while it has requests to make.
    pub watch_permits: Semaphore,
    pub runtime: Runtime,
}

impl Ensemble {
    pub fn new(layout: Layout, settings: Settings, runtime: Runtime) -> Result<Self> {
        let history = History::new(settings.signals.clone(), runtime.clone());
        let dialer = Arc::new(Dialer::new(settings, runtime.clone())?);
        Ok(Self {
            layout,
            sessions: Sessions::new(dialer.clone()),
            dialer,
            claims: Claims::default(),
            hints: Hints::new(),
            anchor: Anchor::default(),
            history,
            record_version: Mutex::default(),
            watch_permits: Semaphore::new(WATCH_PERMITS),
            runtime,
        })
    }
}
