//! Claims as read back from a store.

use super::{ClaimId, Limit};
use crate::claim::Details;
use crate::{Error, ErrorKind};

/// Which claims to list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scan {
    /// The queue of exactly this name, in one page.
    Name(String),
    /// One page of the queues whose names start with `prefix`, in any order.
    #[non_exhaustive]
    Prefix {
        /// Literal text, possibly empty.
        prefix: String,
        /// [`Page::next`] of the page before, or `None` to begin.
        cursor: Option<String>,
        /// About how many names to examine. A page may hold fewer, even none, or somewhat more.
        size: usize,
    },
}

impl Scan {
    /// The answer of a backend to a kind of scan that it does not know.
    pub fn unsupported(&self) -> Error {
        Error::new(ErrorKind::Unsupported, format_args!("the backend cannot list by {self:?}"))
    }
}

/// A part of a listing. A queue is never split over pages.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Page {
    /// The queues found.
    pub queues: Vec<StoredQueue>,
    /// Where to go on, or `None` at the end.
    pub next: Option<String>,
    /// The keys or paths that were found among the claims and are none. They are passed over, and named to the user.
    pub strays: Vec<String>,
}

impl Page {
    /// A page of queues, and the cursor of the next.
    pub fn new(queues: Vec<StoredQueue>, next: Option<String>) -> Self {
        Self { queues, next, strays: Vec::new() }
    }

    /// A page of another library's locks: each name that its clients hold, with what it says of the holder.
    #[doc(hidden)]
    pub fn of_holders(holders: impl IntoIterator<Item = (String, String)>, next: Option<String>) -> Self {
        let queue = |(name, holder): (String, String)| {
            let details = Details { label: Some(holder.into()), ..Details::default() }.text();
            StoredQueue::new(name, vec![StoredClaim::new(ClaimId::random(), Limit::EXCLUSIVE, 1, details)])
        };
        Self::new(holders.into_iter().map(queue).collect(), next)
    }
}

/// The live claims on one name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredQueue {
    /// The lock's name.
    pub name: String,
    /// Its claims, front first.
    pub claims: Vec<StoredClaim>,
}

impl StoredQueue {
    /// A name and its claims, front first.
    pub fn new(name: String, claims: Vec<StoredClaim>) -> Self {
        Self { name, claims }
    }
}

/// Any client's claim.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredClaim {
    /// Its [id](super::Claim::id).
    pub id: ClaimId,
    /// Its [limit](super::Claim::limit).
    pub limit: Limit,
    /// The sequence that it was [placed](super::Placement) with.
    pub sequence: u64,
    /// Its [details](super::Claim::details).
    pub details: String,
}

impl StoredClaim {
    /// A claim as read from the store.
    pub fn new(id: ClaimId, limit: Limit, sequence: u64, details: String) -> Self {
        Self { id, limit, sequence, details }
    }
}
