//! A session as its users see it: a link while it has one, and room for a bounded number of nodes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use leasehold_core::backend::{Moment, Remains};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::link::Link;

/// The transaction that ends a session lists the paths of all its nodes, and members cannot read one that is far
/// above `jute.maxbuffer`, 1 MiB by default. A fuller session would take the ensemble down as it expired.
const CAPACITY: usize = 1_000_000;

#[derive(Clone)]
pub(super) enum Phase {
    Connecting,
    Up(Arc<Link>),
    /// Every endpoint has just failed, and they will be tried again.
    Down(Error),
    /// No session was granted.
    Unborn(Error),
    /// The session has expired, or its leases have ended and nothing keeps it alive.
    Ended,
}

pub struct Session {
    pub(super) phase: watch::Sender<Phase>,
    pub(super) stop: watch::Sender<Option<Remains>>,
    /// Bytes of paths.
    load: AtomicUsize,
    swept: Mutex<Option<Moment>>,
}

impl Session {
    pub(super) fn new() -> Self {
        Self {
            phase: watch::Sender::new(Phase::Connecting),
            stop: watch::Sender::new(None),
            load: 0.into(),
            swept: Mutex::default(),
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Unborn(_) | Phase::Ended)
    }

    /// When its nodes were last asked for.
    pub(super) fn swept(&self) -> Option<Moment> {
        *self.swept.lock()
    }

    pub fn note_sweep(&self, now: Moment) {
        *self.swept.lock() = Some(now);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.load.load(Relaxed) == 0
    }

    /// Waits for a link, or for `None` if the session ends. Fails once every endpoint has failed.
    pub(super) async fn link(&self) -> Result<Option<Arc<Link>>> {
        let mut phase = self.phase.subscribe();
        let mut news = false;
        loop {
            match &*phase.borrow_and_update() {
                Phase::Up(link) if link.is_usable() => return Ok(Some(link.clone())),
                Phase::Down(error) if news => return Err(error.clone()),
                Phase::Unborn(error) => return Err(error.clone()),
                Phase::Ended => return Ok(None),
                _ => {}
            }
            news = phase.changed().await.is_ok();
        }
    }

    pub(super) fn has_room_for(&self, size: usize) -> bool {
        self.load.load(Relaxed) + size <= CAPACITY
    }
}

/// Room for one node in a session.
pub struct Berth {
    session: Arc<Session>,
    size: usize,
}

impl Berth {
    pub(super) fn new(session: Arc<Session>, size: usize) -> Self {
        session.load.fetch_add(size, Relaxed);
        Self { session, size }
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        self.session.load.fetch_sub(self.size, Relaxed);
    }
}
