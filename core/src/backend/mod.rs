//! What it takes to put a store behind leasehold.
//!
//! A lock is a queue of [`Claim`]s. A backend keeps that queue in its store and says what the store
//! acknowledged. Deadlines, retries, cancellation, tokens and moves are handled above it.

mod diagnosis;
pub mod kit;
mod listing;
mod mark;
mod name;
mod review;
mod secret;
mod settings;

use std::sync::Arc;
use std::time::Duration;

pub use async_trait::async_trait;
pub use diagnosis::{Diagnosis, Finding, Severity};
pub use listing::{Page, Scan, StoredClaim, StoredQueue};
pub use mark::{Marks, StoredMark};
pub use name::{decode_name, encode_name};
pub use review::{AfterDataLoss, DataLoss, Review, Signals, StoreTime};
pub use secret::Secret;
#[doc(hidden)]
pub use secret::{HIDDEN, shown_name};
pub use settings::{Credentials, Endpoint, Identity, Settings, Tls};
#[doc(hidden)]
pub use settings::{Literal, Value};

pub use crate::claim::{Claim, ClaimId, Limit, granted_count};
#[doc(hidden)]
pub use crate::runtime::Clock;
pub use crate::runtime::{Moment, Runtime};
use crate::{Error, ErrorKind, Guarantees, Result};

/// One client's connection to one namespace of a store.
///
/// # What a backend can count on
///
/// - Calls run on the client's own [`Runtime`], which the application cannot block. They run concurrently, also
///   for one name, and any of them may be dropped midway.
/// - Every claim given to [`acquire`](Self::acquire) is later given to [`release`](Self::release), after
///   that call has ended, with two exceptions: a claim whose only answer was [`Placement::Busy`], and one
///   that is left to expire at [`close`](Self::close).
/// - At most 1,024 releases and 256 acquires, listings and the like are under way, and the client keeps the backlog.
///   [Partitions](Schedule::partitions) share those, but each has at least an eighth. Calls of [`wait`](Self::wait) are
///   not counted, so a backend bounds what it sends for them.
/// - The client keeps one name's calls in order, so claims that are sent together may enter the queue in any order.
/// - A call that fails as [unavailable](crate::ErrorKind::Unavailable) is repeated. Other errors reach the user.
///
/// # What a backend owes
///
/// - It connects lazily, bounds each request by [`Settings::request_timeout`], and leaves a connection or
///   endpoint that timed out.
/// - A claim that it has [confirmed](Claim::confirm) stays in the store until that lease ends or it is
///   released. A claim that is not renewed, or whose release failed, is gone within one TTL.
/// - No error holds a secret.
/// - It has [`evict`](Self::evict), [`read_record`](Self::read_record), [`write_record`](Self::write_record) and
///   [`erase`](Self::erase). Their defaults refuse, and are for a store of another library's locks, which a route
///   names in `also`. Such a store has no record, and its sequences are not used.
#[async_trait]
pub trait LockBackend: Send + Sync + 'static {
    /// What this store promises. It must be known without a connection.
    fn guarantees(&self) -> Guarantees;

    /// Puts the claim at the back of its name's queue, unless it is there already, and
    /// [confirms](Claim::confirm) it. A claim that is there already keeps its place, and its lease is extended.
    ///
    /// The answer is [`Placement::Stale`] unless the namespace's record still had the version of `record`
    /// when the claim entered the queue, or at some time after that.
    async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement>;

    /// Returns once a [queued](Placement::Queued) claim is granted, having checked that it still exists.
    /// If it does not, calls [`Claim::mark_removed`] and returns.
    ///
    /// A store without a queue is called here after [`Placement::Busy`], and returns when another try, with
    /// a new claim, is worthwhile.
    async fn wait(&self, claim: &Arc<Claim>) -> Result<()>;

    /// Extends the claims' leases. [Confirms](Claim::confirm) each claim that is seen to exist, and
    /// [marks](Claim::mark_removed) each that is seen not to. No request may take longer than `timeout`.
    ///
    /// It fails if any claim was left undecided. Calls go on, with no claims, for one TTL after the last
    /// claim was placed or renewed, so that a shared lease stays fresh between locks and can be swept.
    async fn renew(&self, claims: &[Arc<Claim>], timeout: Duration) -> Result<()>;

    /// Removes this claim and no other, and wakes whoever is granted by that.
    ///
    /// Returns `false` only if the claim was certainly gone before the call. If a request of this call may have
    /// removed it without an answer, it fails as unavailable.
    async fn release(&self, claim: &Arc<Claim>) -> Result<bool>;

    /// Lists live claims. A whole scan shows every claim that exists from its start to its end.
    async fn inspect(&self, scan: &Scan) -> Result<Page>;

    /// Removes any client's claim by its id, and wakes whoever is granted by that. Returns whether it existed.
    async fn evict(&self, _name: &str, _id: ClaimId) -> Result<bool> {
        Err(not_ours())
    }

    /// Replaces the details of a claim that is granted, if the store still has it, and changes nothing else of it. That
    /// lets a listing show when a long wait ended. The default does nothing.
    async fn amend(&self, _claim: &Arc<Claim>, _details: &str) -> Result<()> {
        Ok(())
    }

    /// Its marks, if it keeps any. This must be known without a connection.
    fn marks(&self) -> Option<&dyn Marks> {
        None
    }

    /// Reads the namespace's record, no older than the call. Writes nothing.
    async fn read_record(&self) -> Result<Option<Record>> {
        Err(not_ours())
    }

    /// Replaces the record if its version is `expected`, or creates it if there is none and none is expected.
    /// Returns whether it did.
    ///
    /// Every write makes a version that the namespace never had, also of the same text or after an
    /// [`erase`](Self::erase). Once it has returned `true`, no later [`acquire`](Self::acquire) of any name
    /// accepts an earlier version.
    async fn write_record(&self, _expected: Option<u64>, _text: &str) -> Result<bool> {
        Err(not_ours())
    }

    /// Removes all that the store keeps for a namespace that has no claims: its record, counters and parents.
    async fn erase(&self) -> Result<()> {
        Err(not_ours())
    }

    /// Reads the store's clock, if it shows one. Otherwise each client goes by its own.
    async fn time(&self) -> Result<Option<StoreTime>> {
        Ok(None)
    }

    /// Looks for a sign that the store has lost writes. `noted` is the [note](Review::note) that the record holds.
    ///
    /// It is called after the record is read: before a client's first claim, after [`Placement::Stale`], and after
    /// [`Signals::doubt`]. A record or a claim that is gone is noticed without it.
    async fn review(&self, _noted: Option<&str>) -> Result<Review> {
        Ok(Review::default())
    }

    /// Fails as [invalid input](ErrorKind::InvalidInput) if another library's store cannot express the name.
    fn check_name(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Reports the server's version, the TTL that it grants, and whatever endangers locks there.
    async fn diagnose(&self) -> Result<Diagnosis> {
        Ok(Diagnosis::default())
    }

    /// Stops background work and disconnects. Nothing is called afterwards.
    async fn close(&self, _remains: Remains) {}

    /// Which of the store's [partitions](Schedule::partitions) serves a name.
    fn partition(&self, _name: &str) -> usize {
        0
    }

    /// How often this backend wants renewals, and how many parts its store has.
    fn schedule(&self) -> Schedule {
        Schedule::default()
    }
}

fn not_ours() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the store keeps no record, and leasehold changes only its own claims there",
    )
}

/// The store's answer to a new claim.
///
/// A *sequence* is from 1 to 2^56 - 1, and above that of every claim that entered the name's queue before.
/// Readers that enter it together may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// The claim is in the queue with this sequence, and is granted.
    Granted(u64),
    /// The claim is in the queue with this sequence, and must wait.
    Queued(u64),
    /// The claim is not in the store: it would have had to wait, and either does not [wait](Claim::waits) or
    /// the store has no queue. [`Queued`](Self::Queued) is a valid answer to a claim that does not wait, too.
    Busy,
    /// The namespace's record has changed or is gone. The claim may be in the queue or not.
    Stale,
}

/// The one small record of a namespace: the layout version, generations and moves. Backends do not read its text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The backend's stamp for this write of the record.
    pub version: u64,
    /// What was written.
    pub text: String,
}

impl Record {
    /// A record as read from the store.
    pub fn new(version: u64, text: impl Into<String>) -> Self {
        Self { version, text: text.into() }
    }
}

/// What a closing backend does with the claims that it still has in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remains {
    /// No work runs under them: end the lease or session now.
    Free,
    /// Work may still run under them: leave them to expire, no sooner than their confirmed leases.
    LeaveToExpire,
}

/// How often a backend is asked to renew, and how many parts its store has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    /// How many renewals are made per granted TTL. The default and the least is 4, so that a removed claim
    /// is noticed within a third of the TTL.
    pub renewals_per_ttl: u32,
    /// How many parts of the store can fail apart, such as the shards of a cluster. Each has a circuit breaker and a
    /// share of the calls under way of its own. The default is 1.
    pub partitions: usize,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { renewals_per_ttl: 4, partitions: 1 }
    }
}
