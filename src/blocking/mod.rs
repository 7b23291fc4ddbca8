//! The same locks for code that has no async runtime.
//!
//! ```
//! let locks = leasehold::blocking::Locks::connect("memory://")?;
//!
//! let guard = locks.lock("coupon/42")?;
//! println!("redeeming under token {}", guard.token());
//! guard.release()?;
//!
//! locks.close()?;
//! # Ok::<(), leasehold::Error>(())
//! ```
//!
//! Each method waits for the async one of its name, whose documentation applies. The client's own thread renews
//! locks, so they stay held however long the caller computes or sleeps.
//!
//! A blocked task could wait for ever for a lock that another task on its thread has. So in async code on tokio,
//! every call that may wait fails as [`Unsupported`](ErrorKind::Unsupported), and a guard that was to be released is
//! dropped. Calls work in `spawn_blocking` and `block_in_place`. Other executors, and tokio's `unconstrained`, cannot be
//! detected, so do not block their tasks.

mod guard;
mod request;
mod wait;

use std::path::Path;
use std::time::Duration;

pub use guard::{Guard, MultiGuard, OnceGuard};
pub use request::{Once, Request};
use wait::wait;

use crate::{ClaimInfo, Config, Error, ErrorKind, Guarantees, Mark, Report, Result, Token};

/// A client of the configured stores. Make one per process and clone it.
///
/// To share an async [`Locks`](crate::Locks), or to use a [`LocksBuilder`](crate::LocksBuilder), convert with `try_from`.
#[derive(Clone, Debug)]
pub struct Locks(crate::Locks);

/// An identity that can take a lock which it already has. Without one, a thread that asks again waits for itself.
#[derive(Clone, Debug)]
pub struct Owner(crate::Owner);

macro_rules! ways_to_lock {
    () => {
        /// Waits for an exclusive lock, without limit.
        pub fn lock(&self, name: impl AsRef<str>) -> Result<Guard> {
            self.request(name).acquire()
        }

        /// Takes an exclusive lock, or returns `None` if it is held or waited for.
        pub fn try_lock(&self, name: impl AsRef<str>) -> Result<Option<Guard>> {
            self.request(name).try_acquire()
        }

        /// Waits for several exclusive locks, all or none.
        pub fn lock_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<MultiGuard> {
            self.request_all(names).acquire()
        }

        /// Starts a request for a lock on terms of your own.
        pub fn request(&self, name: impl AsRef<str>) -> Request {
            Request(self.0.request(name))
        }

        /// Starts a request for several locks on terms of your own.
        pub fn request_all(
            &self,
            names: impl IntoIterator<Item = impl AsRef<str>>,
        ) -> Request<crate::MultiGuard> {
            Request(self.0.request_all(names))
        }
    };
}

impl Owner {
    ways_to_lock!();
}

impl Locks {
    /// Makes a client of the store at one [URL](crate::Locks::connect).
    pub fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::from_config(&Config::from_url(url.as_ref())?)
    }

    /// Makes a client of [a file](Config::from_file).
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_config(&Config::from_file(path)?)
    }

    /// Makes a client of [the environment](Config::from_env).
    pub fn from_env() -> Result<Self> {
        Self::from_config(&Config::from_env()?)
    }

    /// Makes a client of a config.
    pub fn from_config(config: &Config) -> Result<Self> {
        crate::Locks::builder(config.clone()).build().map(Self)
    }

    /// Makes a client whose locks exclude within this process only.
    pub fn in_memory() -> Result<Self> {
        crate::Locks::in_memory().map(Self)
    }

    ways_to_lock!();

    /// Makes an identity that can take a lock which it already has.
    pub fn owner(&self) -> Owner {
        Owner(self.0.owner())
    }

    /// The holders and then the waiters of a lock, in order.
    pub fn inspect(&self, name: impl AsRef<str>) -> Result<Vec<ClaimInfo>> {
        wait(self.0.inspect(name.as_ref()))?
    }

    /// The holders and waiters of every lock whose name starts with `prefix`.
    pub fn list(&self, prefix: impl AsRef<str>) -> Result<Vec<ClaimInfo>> {
        let (mut listing, mut claims) = (self.0.list(prefix), Vec::new());
        while let Some(page) = wait(listing.next_page())?? {
            claims.extend(page);
        }
        Ok(claims)
    }

    /// Has the claim with this token given up, and waits until it is gone. Returns whether it was there.
    pub fn evict(&self, name: impl AsRef<str>, token: Token) -> Result<bool> {
        wait(self.0.evict(name.as_ref(), token))?
    }

    /// Removes the claim with this token at once, for a holder that is known to be dead. Returns whether it was there.
    pub fn evict_now(&self, name: impl AsRef<str>, token: Token) -> Result<bool> {
        wait(self.0.evict_now(name.as_ref(), token))?
    }

    /// Whether locks can be had, as far as the client knows. It makes no request.
    pub fn health(&self) -> Result<()> {
        self.0.health()
    }

    /// The marks that runs [once per period](Request::once_per) have left on names that start with `prefix`.
    pub fn marks(&self, prefix: impl AsRef<str>) -> Result<Vec<Mark>> {
        wait(self.0.marks(prefix.as_ref()))?
    }

    /// Removes a name's mark, so that its work is due at once. Returns whether it had one.
    pub fn clear_mark(&self, name: impl AsRef<str>) -> Result<bool> {
        wait(self.0.clear_mark(name.as_ref()))?
    }

    /// What the store that serves a name promises.
    pub fn guarantees(&self, name: impl AsRef<str>) -> Result<Guarantees> {
        self.0.guarantees(name)
    }

    /// Tries a scratch lock in every store, and reports the state of each store, route and move.
    pub fn check(&self) -> Result<Report> {
        wait(self.0.check())
    }

    /// [Closes](Self::close_within) the client with a grace period of 5 seconds.
    pub fn close(&self) -> Result<()> {
        wait(self.0.close())?
    }

    /// Closes the client and all of its clones. Guards get `grace` to end.
    pub fn close_within(&self, grace: Duration) -> Result<()> {
        wait(self.0.close_within(grace))?
    }
}

impl TryFrom<crate::Locks> for Locks {
    type Error = Error;

    /// It fails as [`Unsupported`](ErrorKind::Unsupported) for a client of a [`TestStore`](crate::testing::TestStore).
    fn try_from(locks: crate::Locks) -> Result<Self> {
        let message = "a TestStore's client runs on the test's own runtime, which a blocking call could stop; \
                       connect to memory:// instead";
        locks
            .0
            .runs_elsewhere()
            .then_some(Self(locks))
            .ok_or_else(|| Error::new(ErrorKind::Unsupported, message))
    }
}
