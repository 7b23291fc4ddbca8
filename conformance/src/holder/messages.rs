//! The lines of JSON between a case and its holder.

use std::time::Duration;

use leasehold::Token;
use serde::{Deserialize, Serialize};

use crate::fixture::Setup;

/// Names the topology, in the environment of a test program that is to be a holder.
pub(super) const TOPOLOGY_VARIABLE: &str = "LEASEHOLD_CONFORMANCE_HOLDER";

/// The first line of the holder's input. It is no argument, because the table may hold a password. It is answered with
/// a [`Status`] once the lock is held.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub(super) store_table: String,
    pub(super) setup: Setup,
    pub(super) name: String,
}

/// Each further line of the holder's input.
#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    /// Lock and release this many new names, and answer with a [`Status`].
    Cycle(usize),
    /// Open files until no more can be opened, keep them, and answer with a [`Status`].
    UseUpDescriptors,
    /// Have a forked child use the inherited client and guard, and answer with [`Forked`].
    Fork,
    /// Release the lock, close the client and a few more but keep them, and answer with [`Kept`]. This comes last.
    Close,
}

/// What the holder's guard says.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) held: bool,
    pub(crate) token: Token,
    pub(crate) ttl: Duration,
    pub(crate) heap: Option<usize>,
}

/// What a forked child was told, with each error as its text.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Forked {
    pub(crate) release: Result<(), String>,
    pub(crate) acquire: Result<(), String>,
}

/// What each closed client keeps.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub(crate) threads: usize,
    pub(crate) descriptors: usize,
}
