//! Re-entry: an identity under which a lock can be taken again.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::hold::Hold;
use crate::{Client, Error, Guard, Mode, MultiGuard, Request, Result};

/// An identity that can take a lock it already has. Its clones are the same owner.
///
/// Taking a lock again gives another guard with the same token, and the lock ends with the last guard. The
/// first request's `max_hold`, minimum hold and label stay in force. An exclusive holder can re-enter in any
/// mode; others only in their own. Calls that go through no owner never share a lock.
#[derive(Clone)]
pub struct Owner {
    client: Client,
    holdings: Arc<Holdings>,
}

#[derive(Default)]
pub(crate) struct Holdings {
    holds: Mutex<HashMap<Arc<str>, Weak<Hold>>>,
    pub(crate) gained: Notify,
}

impl Client {
    /// A new identity for re-entry.
    pub fn owner(&self) -> Owner {
        Owner { client: self.clone(), holdings: Arc::default() }
    }
}

impl Owner {
    /// Takes an exclusive lock, at once if this owner has it. It fails, and is cancelled, as
    /// [`Request::acquire`], and as [`Lost`](crate::ErrorKind::Lost) while the owner has a lost guard of it.
    pub async fn lock(&self, name: impl AsRef<str>) -> Result<Guard> {
        self.request(name).acquire().await
    }

    /// As [`lock`](Self::lock), but `None` if another holds the lock or waits for it.
    pub async fn try_lock(&self, name: impl AsRef<str>) -> Result<Option<Guard>> {
        self.request(name).try_acquire().await
    }

    /// Takes several exclusive locks, as in [`request_all`](Self::request_all). It fails, and is cancelled, as
    /// [`lock`](Self::lock).
    pub async fn lock_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<MultiGuard> {
        self.request_all(names).acquire().await
    }

    /// Starts a request by this owner.
    pub fn request(&self, name: impl AsRef<str>) -> Request {
        self.client.request(name.as_ref()).owned_by(&self.holdings)
    }

    /// Starts a request by this owner for several locks. It keeps what it holds while it waits for the rest,
    /// so two owners that do so can deadlock: set a wait limit.
    pub fn request_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Request<MultiGuard> {
        self.client.request_all(names).owned_by(&self.holdings)
    }
}

impl Holdings {
    pub(crate) fn reenter(&self, name: &str, mode: Mode) -> Result<Option<Guard>> {
        let hold = self.holds.lock().get(name).and_then(Weak::upgrade);
        let Some(guard) = hold.map(Guard) else { return Ok(None) };
        if let Some(loss) = guard.loss() {
            return Err(guard.0.error(loss));
        }
        if guard.mode() != mode && guard.mode() != Mode::Exclusive {
            return Err(Error::invalid(format_args!(
                "this owner holds {name:?} as {}, and would wait for itself to take it as {mode}; release it first",
                guard.mode()
            )));
        }
        Ok(Some(guard))
    }

    pub(crate) fn remember(&self, name: &Arc<str>, hold: &Arc<Hold>) {
        self.holds.lock().insert(name.clone(), Arc::downgrade(hold));
        self.gained.notify_waiters();
    }

    pub(crate) fn forget(&self, name: &str) {
        let mut holds = self.holds.lock();
        if holds.get(name).is_some_and(|hold| hold.strong_count() == 0) {
            holds.remove(name);
        }
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").field("holds", &self.holdings.holds.lock().keys()).finish()
    }
}
