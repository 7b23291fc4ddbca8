//! Marks, which say that a run of a name has succeeded.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::listing::Scan;
use crate::Result;
use crate::claim::Claim;

/// Keeps at most one mark for each name, for [once per period](crate::Request::once_per).
///
/// A mark outlives its client, ends by the store's clock, and is then collected without anyone asking for its name.
/// It blocks no claim, shows in no listing of claims, and goes with [`erase`](super::LockBackend::erase). Calls run on
/// the client's runtime, and are repeated when they fail as unavailable.
#[async_trait]
pub trait Marks: Send + Sync {
    /// Sets the mark of the claim's name, to last for `keep`, if the store still has the claim. Returns whether it did.
    ///
    /// `details` is one line of text, to be returned unchanged.
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool>;

    /// Lists the marks that have not ended, as they are no earlier than the call, with the cursor of the next page.
    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)>;

    /// Removes a name's mark. Returns whether it had one.
    async fn clear(&self, name: &str) -> Result<bool>;
}

/// A mark as read from the store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredMark {
    /// The lock's name.
    pub name: String,
    /// What it was set with.
    pub details: String,
    /// How much longer it lasts, by the store's clock.
    pub left: Duration,
}

impl StoredMark {
    /// A mark as read from the store.
    pub fn new(name: String, details: String, left: Duration) -> Self {
        Self { name, details, left }
    }
}
