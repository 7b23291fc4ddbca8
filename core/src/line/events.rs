//! What goes into a line, and what comes out. `C` is a call, and `K` a claim.

use smallvec::SmallVec;

use crate::claim::Limit;

/// What a line knows of a call.
pub(crate) trait Call: Clone {
    /// Rises from call to call, starting at 1.
    fn number(&self) -> u64;
    fn limit(&self) -> Limit;
    /// Whether the call waits for a busy lock. One that does not is a *try*.
    fn waits(&self) -> bool;
    /// Whether a claim that was made for either call would serve the other.
    fn is_like(&self, other: &Self) -> bool;
}

/// An event about a call or a claim that the line no longer has changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Event<C, K> {
    /// A call asks for the lock.
    Join(C),
    /// The call with this number has given up.
    GaveUp(u64),
    /// The store has granted the claim.
    Granted(K),
    /// The store has put the claim in its queue, where it must wait.
    Queued(K, Option<Adjacent>),
    /// A try's claim found the lock busy.
    Refused(K),
    /// The claim is of no use, and its call needs another.
    Void(K),
    /// The claim cannot be placed, and its call fails.
    Failed(K),
    /// A claim that was granted is being released. Its sequence is given if it is exclusive and its work is over, which
    /// lets the line hand the lock over to the claim directly behind it.
    ReleaseBegan(Option<u64>),
    /// A claim that was withdrawn or vacated has had its first attempt at a release, or needs none.
    ReleaseTried,
    /// The client is closing, so every call fails.
    Close,
}

/// A claim's sequence, and that of the claim directly ahead of it in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Adjacent {
    pub(crate) ahead: u64,
    pub(crate) own: u64,
}

/// What the driver is to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Effect<C, K> {
    /// Send the claim, on this call's terms.
    Place(C, K),
    /// Take the claim out of the store, and then report [`Event::ReleaseTried`].
    Withdraw(K),
    /// The call has to wait. This may be said more than once.
    Wait(C),
    /// The call holds the lock with this claim, and both have left the line.
    Grant(C, K),
    /// The try ends, because the lock is held.
    Busy(C),
    /// The call ends, with the error that caused the event.
    Fail(C),
}

pub(crate) type Effects<C, K> = SmallVec<[Effect<C, K>; 2]>;
