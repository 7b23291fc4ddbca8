//! Work that runs on one replica at a time.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::backoff::Backoff;
use super::replica::{Duty, Replica};
use super::term::{Term, WorkOutput};
use crate::{Client, Result};

/// Work that runs on one replica at a time, under the exclusive lock of its name.
///
/// Followers learn the holder's label from the [`Election`](crate::Election) of that name.
#[derive(Debug)]
#[must_use = "a singleton does nothing until it is run"]
pub struct Singleton {
    replica: Replica,
}

impl Client {
    /// The singleton of this name.
    pub fn singleton(&self, name: &str) -> Singleton {
        Singleton { replica: Replica::new(self, name) }
    }
}

impl Singleton {
    common_terms!();

    /// Calls `work` for each term that this replica gets, until the client closes. It rides out outages of any length.
    ///
    /// Work that returns or panics is logged, its lock is released, and it is tried again after a growing pause. Work
    /// is dropped when its lock is lost, or when it outlasts the grace of `close`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) or [`Unsupported`](crate::ErrorKind::Unsupported) for its
    /// terms. [`Misconfigured`](crate::ErrorKind::Misconfigured) or [`Denied`](crate::ErrorKind::Denied) at the start;
    /// later these are logged and retried.
    ///
    /// # Cancel safety
    ///
    /// The work is dropped, and then the lock is released.
    pub async fn run<F: Future<Output: WorkOutput>>(self, work: impl FnMut(Term) -> F) -> Result<()> {
        self.replica.repeat(Candidate { replica: &self.replica, backoff: Backoff::for_work(), work }).await
    }
}

struct Candidate<'a, W> {
    replica: &'a Replica,
    backoff: Backoff,
    work: W,
}

impl<W: FnMut(Term) -> F, F: Future<Output: WorkOutput>> Duty for Candidate<'_, W> {
    async fn turn(&mut self) -> Result<Duration> {
        let guard = self.replica.lock().await?;
        self.replica.store_works();
        let never_recalled = CancellationToken::new();
        Ok(self.replica.serve_and_release(guard, &never_recalled, &mut self.backoff, &mut self.work).await)
    }
}
