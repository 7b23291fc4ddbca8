//! A case, what it needs, and how it can end.

use std::fmt;

use futures_util::future::LocalBoxFuture;

use crate::check::Checked;
use crate::stage::Stage;

/// One check of one promise.
#[derive(Debug)]
pub struct Case {
    pub(crate) promise: &'static str,
    pub(crate) name: &'static str,
    pub(crate) needs: &'static [Need],
    pub(crate) body: fn(&Stage) -> LocalBoxFuture<'_, Checked>,
}

impl Case {
    /// The promise or tool that it checks, such as `exclusion` or `semaphore`.
    pub fn promise(&self) -> &'static str {
        self.promise
    }

    /// The behaviour that it checks.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it needs of the store and the fixture.
    pub fn needs(&self) -> &'static [Need] {
        self.needs
    }
}

/// Shows as `promise::name`.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{}", self.promise, self.name)
    }
}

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
}

impl Need {
    /// Whether the store's guarantees decide this, and not the fixture.
    pub(crate) fn is_guarantee(self) -> bool {
        matches!(self, Self::Fair | Self::Shared | Self::Permits)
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
        })
    }
}

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The promise was kept.
    Passed,
    /// The promise was broken, or the store could not be used. The text says how.
    Failed(String),
    /// The store does not declare what the case checks, and refuses it if asked.
    NotOffered(String),
    /// The fixture cannot stage the case. The text says what it lacks.
    NotTestable(String),
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => f.write_str("passed"),
            Self::Failed(reason) => write!(f, "failed: {reason}"),
            Self::NotOffered(reason) => write!(f, "not offered: {reason}"),
            Self::NotTestable(reason) => write!(f, "not testable: {reason}"),
        }
    }
}
