//! The grant rule, which makes a mutex, a read-write lock and a semaphore of one queue.

/// How many holders a claim tolerates, itself included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Limit(u32);

impl Limit {
    /// A claim that tolerates no other holder.
    pub const EXCLUSIVE: Self = Self(1);
    /// A claim that tolerates any number.
    pub const SHARED: Self = Self(u32::MAX);

    /// Reads the number that stores keep: the limit, or 0 for none.
    pub fn from_stored(stored: u32) -> Self {
        if stored == 0 { Self::SHARED } else { Self(stored) }
    }

    /// The number that stores keep: the limit, or 0 for none.
    pub fn to_stored(self) -> u32 {
        if self == Self::SHARED { 0 } else { self.0 }
    }

    /// The limit as a count, which for a shared claim is beyond any queue's length.
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

/// How many claims at the front of a queue are granted, given their limits in order.
///
/// A claim is granted when its position, counted from 1, is at most the smallest limit among itself and the
/// claims ahead. Claims only join at the back, so a granted claim stays granted, and granted claims are
/// always a prefix of the queue. The iterator is read only as far as the first claim that waits.
pub fn granted_count(limits: impl IntoIterator<Item = Limit>) -> usize {
    let mut smallest = Limit::SHARED;
    let granted = limits.into_iter().enumerate().take_while(|&(ahead, limit)| {
        smallest = smallest.min(limit);
        ahead < smallest.get()
    });
    granted.count()
}
