//! Sessions as their users see them: a link while there is one, and room for a bounded number of nodes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leasehold_core::backend::Remains;
use leasehold_core::backend::kit::Reconnecting;
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{SetOnce, watch};
use tokio_util::task::TaskTracker;

use super::dial::Dialer;
use super::link::Link;
use super::resume::SessionDialer;

/// The transaction that ends a session lists the paths of all its nodes, and members cannot read one that is far
/// above `jute.maxbuffer`, 1 MiB by default. A fuller session would take the ensemble down as it expired.
const CAPACITY: usize = 1_000_000;

pub struct Session {
    /// Whether claims may be placed: an error if the endpoints are two ensembles, and `None` until that was looked into.
    pub membership: watch::Sender<Option<Result<()>>>,
    connection: Reconnecting<SessionDialer>,
    stop: SetOnce<Remains>,
    /// Bytes of paths.
    load: AtomicUsize,
}

impl Session {
    fn new(dialer: &Arc<Dialer>) -> Self {
        Self {
            membership: watch::Sender::new(None),
            connection: Reconnecting::new(SessionDialer::new(dialer.clone()), dialer.runtime.clone()),
            stop: SetOnce::new(),
            load: AtomicUsize::new(0),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.connection.dialer().has_ended().unwrap_or(true)
    }

    /// Waits for a link, or for `None` if the session ends. Fails once an attempt to connect has failed.
    pub async fn link(&self) -> Result<Option<Arc<Link>>> {
        let dialer = self.connection.dialer();
        if dialer.has_ended()? {
            return Ok(None);
        }
        // With a limit, a second dial could be started beside a slow one, and would take the session from it.
        let link = self.connection.get(Duration::MAX).await;
        if dialer.has_ended()? {
            return Ok(None);
        }
        link.map(Some)
    }

    /// Gives up a link, so that the session moves to another.
    pub fn leave(&self, link: &Arc<Link>) {
        self.connection.discard(link);
    }

    /// Resolves when the session is asked to stop.
    pub async fn stopped(&self) -> Remains {
        *self.stop.wait().await
    }

    /// Makes no further link, and returns the last.
    pub fn disconnect(&self) -> Option<Arc<Link>> {
        let link = self.connection.current();
        self.connection.dialer().end();
        self.connection.close();
        link
    }

    /// Closes a session that has lapsed only here.
    pub async fn close_if_lapsed(&self) {
        self.connection.dialer().close_if_lapsed().await;
    }

    fn stop(&self, remains: Remains) {
        // The first request stands.
        let _ = self.stop.set(remains);
    }
}

/// Room for one node in a session.
pub struct Reservation {
    pub session: Arc<Session>,
    size: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.session.load.fetch_sub(self.size, Relaxed);
    }
}

/// The client's session. A further one is opened only while those before it are full.
pub struct Sessions {
    dialer: Arc<Dialer>,
    open: Mutex<Vec<Arc<Session>>>,
    tasks: TaskTracker,
}

impl Sessions {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, open: Mutex::default(), tasks: TaskTracker::new() }
    }

    /// Reserves room for a node of `size` bytes, if need be in a new session, whose task `run` makes.
    pub fn reserve<F>(&self, size: usize, run: impl FnOnce(Arc<Session>) -> F) -> Result<Reservation>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut open = self.open.lock();
        if self.tasks.is_closed() {
            return Err(Error::new(ErrorKind::Closed, "the connection to ZooKeeper was closed"));
        }
        open.retain(|session| !session.has_ended());
        let roomy = open.iter().find(|session| session.load.load(Relaxed) + size <= CAPACITY).cloned();
        let session = roomy.unwrap_or_else(|| {
            let session = Arc::new(Session::new(&self.dialer));
            self.dialer.runtime.spawn(self.tasks.track_future(run(session.clone())));
            open.push(session.clone());
            session
        });
        session.load.fetch_add(size, Relaxed);
        Ok(Reservation { session, size })
    }

    /// The session's link, or `None` if the session has ended. It waits long enough to pass one silent endpoint.
    pub async fn link_of(&self, session: &Session) -> Result<Option<Arc<Link>>> {
        let limit = self.dialer.settings.request_timeout.saturating_mul(2);
        self.dialer.runtime.timeout(limit, session.link()).await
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
            session.stop(Remains::Free);
        }
    }

    /// Stops them all at once. The future waits until their tasks have ended.
    pub fn stop(&self, remains: Remains) -> impl Future<Output = ()> {
        self.tasks.close();
        for session in self.open.lock().drain(..) {
            session.stop(remains);
        }
        self.tasks.wait()
    }
}
