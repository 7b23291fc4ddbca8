//! The client's session. A further one is opened only while those before it are full.

mod dialer;
mod keeper;
mod lease;
mod link;
mod pump;
mod session;
#[cfg(feature = "tls")]
mod tls;
mod transport;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use leasehold_core::backend::Remains;
use leasehold_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

pub use self::dialer::Dialer;
use self::keeper::Keeper;
pub use self::link::{Link, Verdict};
pub use self::session::{Berth, Session};
use crate::backend::Store;

#[derive(Default)]
pub struct Sessions {
    open: Mutex<Vec<(Arc<Session>, JoinHandle<()>)>>,
    /// Set before `open` is drained, and read under its lock.
    stopped: AtomicBool,
}

impl Sessions {
    pub fn live(&self) -> Vec<Arc<Session>> {
        self.open.lock().iter().map(|(session, _)| session).filter(|it| !it.has_ended()).cloned().collect()
    }

    /// Closes the empty sessions behind the first.
    pub fn trim(&self) {
        let mut sessions = self.open.lock();
        sessions.retain(|(session, _)| !session.has_ended());
        let second = sessions.len().min(1);
        for (session, _) in sessions.extract_if(second.., |(session, _)| session.is_empty()) {
            session.stop.send_replace(Some(Remains::Free));
        }
    }

    /// Returns the tasks that are now ending.
    pub fn stop(&self, remains: Remains) -> Vec<JoinHandle<()>> {
        let stop = |(session, keeper): (Arc<Session>, _)| {
            session.stop.send_replace(Some(remains));
            keeper
        };
        self.stopped.store(true, SeqCst);
        self.open.lock().drain(..).map(stop).collect()
    }
}

impl Store {
    /// Reserves room for a node of `size` bytes, in a new session if need be.
    pub fn berth(self: &Arc<Self>, size: usize) -> Result<Berth> {
        let mut sessions = self.sessions.open.lock();
        if self.sessions.stopped.load(SeqCst) {
            return Err(Error::new(ErrorKind::Closed, "the connection to ZooKeeper was closed"));
        }
        sessions.retain(|(session, _)| !session.has_ended());
        if let Some((session, _)) = sessions.iter().find(|(session, _)| session.has_room_for(size)) {
            return Ok(Berth::new(session.clone(), size));
        }
        let session = Arc::new(Session::new());
        sessions.push((session.clone(), self.runtime.spawn(Keeper::run(self.clone(), session.clone()))));
        Ok(Berth::new(session, size))
    }

    /// The session's link, or `None` if the session has ended. It waits long enough to pass one silent endpoint.
    pub async fn link_of(&self, session: &Session) -> Result<Option<Arc<Link>>> {
        self.link_within(self.request_timeout.saturating_mul(2), session).await
    }

    pub async fn link_within(&self, limit: Duration, session: &Session) -> Result<Option<Arc<Link>>> {
        self.runtime.timeout(limit, session.link()).await
    }

    /// A link of any session.
    pub async fn link(self: &Arc<Self>) -> Result<Arc<Link>> {
        loop {
            if let Some(link) = self.link_of(self.berth(0)?.session()).await? {
                return Ok(link);
            }
        }
    }
}
