//! Re-entry: an identity under which a lock can be taken again.

use std::fmt;
use std::sync::Arc;

use super::hold::Hold;
use super::holdings::Holdings;
use crate::{Client, Guard, MultiGuard, Request, Result};

/// An identity that can take a lock it already has. Its clones are the same owner.
///
/// Taking a lock again gives another guard with the same token, and the lock ends with the last guard. The
/// first request's `max_hold`, minimum hold and label stay in force. An exclusive holder can re-enter in any
/// mode; others only in their own. Calls that go through no owner never share a lock.
#[derive(Clone)]
pub struct Owner {
    client: Client,
    holdings: Arc<Holdings<Hold>>,
}

impl Client {
    /// A new identity for re-entry.
    pub fn owner(&self) -> Owner {
        Owner { client: self.clone(), holdings: Arc::new(Holdings::new()) }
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

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").field("holds", &self.holdings.holds.lock().keys()).finish()
    }
}
