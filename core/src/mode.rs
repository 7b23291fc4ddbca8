//! The ways in which a lock can be held.

use std::fmt;

use crate::claim::Limit;
use crate::{Error, Result};

/// The most permits that a semaphore can have.
pub const MAX_PERMITS: u32 = 10_000;

/// With whom a holder shares its lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// With nobody: a mutex, or the writer of a read-write lock.
    #[default]
    Exclusive,
    /// With any number of other readers.
    Shared,
    /// One of this many permits of a semaphore. Where clients disagree, the smallest count applies.
    Permits(u32),
}

impl Mode {
    pub(crate) fn limit(self) -> Result<Limit> {
        match self {
            Self::Exclusive => Ok(Limit::EXCLUSIVE),
            Self::Shared => Ok(Limit::SHARED),
            Self::Permits(count @ 1..=MAX_PERMITS) => Ok(Limit::from_stored(count)),
            Self::Permits(count) => {
                Err(Error::invalid(format_args!("a semaphore has 1 to {MAX_PERMITS} permits, not {count}")))
            }
        }
    }

    pub(crate) fn of(limit: Limit) -> Self {
        match limit {
            Limit::EXCLUSIVE => Self::Exclusive,
            Limit::SHARED => Self::Shared,
            _ => Self::Permits(limit.to_stored()),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Permits(count) => write!(f, "permits({count})"),
        }
    }
}
