//! What a case needs of the store and the fixture.

use std::fmt;

/// What a case needs beyond clients of a healthy store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Need {
    /// The store declares first-come order.
    Fair,
    /// The store declares read locks.
    Shared,
    /// The store declares semaphores.
    Permits,
    /// The fixture applies all of a [`Setup`](crate::Setup), not just its namespace and TTL.
    Settings,
    /// The fixture has [`open_linked`](crate::Fixture::open_linked).
    Link,
    /// Clients list several endpoints, and can do without the first.
    SpareEndpoint,
    /// The fixture has [`store_table`](crate::Fixture::store_table).
    Process,
    /// The fixture has [`residue`](crate::Fixture::residue).
    Residue,
    /// The fixture has [`heap_in_use`](crate::Fixture::heap_in_use) and
    /// [`store_table`](crate::Fixture::store_table).
    Heap,
    /// The fixture has [`restart`](crate::Fixture::restart).
    Restart,
    /// The store checks passwords.
    Login,
    /// The store keeps marks, for work that runs once per period.
    Marks,
    /// The backend says which claim another [follows](leasehold::backend::Claim::follows), so that a client hands a lock
    /// from one of its calls to the next without the store.
    HandOver,
    /// The fixture has [`forget`](crate::Fixture::forget). Such a store must also have tokens that follow the clock.
    Forget,
}

impl Need {
    /// Whether the store decides this, and not the fixture.
    pub(crate) fn is_guarantee(self) -> bool {
        matches!(self, Self::Fair | Self::Shared | Self::Permits | Self::Marks)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fair => "first-come order",
            Self::Shared => "read locks",
            Self::Permits => "semaphores",
            Self::Settings => "clients with other settings",
            Self::Link => "a link that can be broken",
            Self::SpareEndpoint => "an endpoint that clients can do without",
            Self::Process => "a holder in another process",
            Self::Residue => "a view of the store's keys",
            Self::Heap => "a count of the heap in use",
            Self::Restart => "a restart of the store",
            Self::Login => "a store that checks passwords",
            Self::Marks => "marks",
            Self::Forget => "a store that can be made to lose its data",
            Self::HandOver => "a backend that says which claim another follows",
        })
    }
}
