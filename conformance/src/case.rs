//! A case, and how it can end.

use std::fmt;

use futures_util::future::LocalBoxFuture;

use crate::Need;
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
