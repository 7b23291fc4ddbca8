//! Sessions as their users see them: a link while there is one, and room for a bounded number of nodes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leasehold_core::backend::{Remains, Runtime};
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::link::Link;

/// The transaction that ends a session lists the paths of all its nodes, and members cannot read one that is far
/// above `jute.maxbuffer`, 1 MiB by default. A fuller session would take the ensemble down as it expired.
const CAPACITY: usize = 1_000_000;

#[derive(Default)]
pub enum Phase {
    #[default]
    Connecting,
    Up(Arc<Link>),
    /// An attempt to connect has just failed, and another follows.
    Down(Error),
    /// No session was granted.
    Unborn(Error),
    /// The session has expired, or its leases have ended and nothing keeps it alive.
    Ended,
}

#[derive(Default)]
pub struct Session {
    pub phase: watch::Sender<Phase>,
    pub stop: watch::Sender<Option<Remains>>,
    /// Bytes of paths.
    load: AtomicUsize,
}

impl Session {
    pub fn has_ended(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Unborn(_) | Phase::Ended)
    }

    /// Waits for a link, or for `None` if the session ends. Fails once an attempt to connect has failed.
    pub async fn link(&self) -> Result<Option<Arc<Link>>> {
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
}

/// Room for one node in a session.
pub struct Berth {
    pub session: Arc<Session>,
    size: usize,
}

impl Drop for Berth {
    fn drop(&mut self) {
        self.session.load.fetch_sub(self.size, Relaxed);
    }
}

/// The client's session. A further one is opened only while those before it are full.
pub struct Sessions {
    open: Mutex<Vec<Arc<Session>>>,
    keepers: TaskTracker,
    request_timeout: Duration,
    runtime: Runtime,
}

impl Sessions {
    pub fn new(request_timeout: Duration, runtime: Runtime) -> Self {
        Self { open: Mutex::default(), keepers: TaskTracker::new(), request_timeout, runtime }
    }

    /// Reserves room for a node of `size` bytes, if need be in a new session, whose task `keep` makes.
    pub fn berth<F>(&self, size: usize, keep: impl FnOnce(Arc<Session>) -> F) -> Result<Berth>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut open = self.open.lock();
        if self.keepers.is_closed() {
            return Err(Error::new(ErrorKind::Closed, "the connection to ZooKeeper was closed"));
        }
        open.retain(|session| !session.has_ended());
        let roomy = open.iter().find(|session| session.load.load(Relaxed) + size <= CAPACITY).cloned();
        let session = roomy.unwrap_or_else(|| {
            let session = Arc::<Session>::default();
            self.runtime.spawn(self.keepers.track_future(keep(session.clone())));
            open.push(session.clone());
            session
        });
        session.load.fetch_add(size, Relaxed);
        Ok(Berth { session, size })
    }

    /// The session's link, or `None` if the session has ended. It waits long enough to pass one silent endpoint.
    pub async fn link_of(&self, session: &Session) -> Result<Option<Arc<Link>>> {
        self.runtime.timeout(self.request_timeout.saturating_mul(2), session.link()).await
    }

    pub fn live(&self) -> Vec<Arc<Session>> {
        self.open.lock().iter().filter(|session| !session.has_ended()).cloned().collect()
    }

    /// Closes the empty sessions behind the first.
    pub fn trim(&self) {
        let mut open = self.open.lock();
        open.retain(|session| !session.has_ended());
        let second = open.len().min(1);
        for session in open.extract_if(second.., |session| session.load.load(Relaxed) == 0) {
            session.stop.send_replace(Some(Remains::Free));
        }
    }

    /// Stops them all at once. The future waits until their tasks have ended.
    pub fn stop(&self, remains: Remains) -> impl Future<Output = ()> {
        self.keepers.close();
        for session in self.open.lock().drain(..) {
            session.stop.send_replace(Some(remains));
        }
        self.keepers.wait()
    }
}
