//! What a store does and does not promise.

/// Whether a lock survives the faults of the store itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Consistency {
    /// A quorum commits each grant: under faults the store stops granting, and never grants twice.
    Cp,
    /// A failover, an empty restart or a second process can forget or miss a grant.
    BestEffort,
}

/// What a store promises, beyond what every store must.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Guarantees {
    /// Whether a lock survives the faults of the store itself.
    pub consistency: Consistency,
    /// Claims are served in the order in which they reach the store.
    pub fair: bool,
    /// Read locks are offered.
    pub shared: bool,
    /// Semaphores are offered.
    pub permits: bool,
}

impl Guarantees {
    /// For a store that keeps a queue of claims: fair, with every mode.
    pub const fn queued(consistency: Consistency) -> Self {
        Self { consistency, fair: true, shared: true, permits: true }
    }

    /// For a store without a queue: exclusive locks only, in no order.
    pub const fn unqueued(consistency: Consistency) -> Self {
        Self { consistency, fair: false, shared: false, permits: false }
    }

    /// Whether the consistency is [`Consistency::Cp`].
    pub fn is_cp(self) -> bool {
        self.consistency == Consistency::Cp
    }

    /// What a lock that needs both stores can count on.
    pub(crate) fn weakest(self, other: Self) -> Self {
        Self {
            consistency: if self.is_cp() { other.consistency } else { self.consistency },
            fair: self.fair && other.fair,
            shared: self.shared && other.shared,
            permits: self.permits && other.permits,
        }
    }
}
