//! What a backend reports about its server.

use std::time::Duration;

/// A backend's view of its server.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The server's product and version, if it may be read.
    pub version: Option<String>,
    /// The TTL that the server grants for the one configured, if that may differ.
    pub granted_ttl: Option<Duration>,
    /// What an operator should know.
    pub findings: Vec<Finding>,
    /// Set if a scratch lock would make something that outlives it, such as tables. `check` then tries none.
    pub untouched: bool,
}

/// One thing that an operator should know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What was found, and what to change.
    pub message: String,
}

impl Finding {
    /// A finding whose message says what was found, and what to change.
    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self { severity, message: message.into() }
    }
}

/// How much a [`Finding`] matters, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// A fact that needs no action.
    Note,
    /// A setting that matters could not be read.
    Unknown,
    /// Locks work, but a fault could break them.
    Warning,
    /// Locks are refused or do not exclude.
    Error,
}
