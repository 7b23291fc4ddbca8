//! Runs leasehold's clients under random faults, and checks what they did.
//!
//! A [`Fleet`] of client processes updates a token-checking resource under locks, and records a [`History`].
//! [`Soak`] strikes clients, links and servers meanwhile. [`check`] then reads the history alone.

mod check;
pub mod client;
mod faults;
mod fleet;
mod history;
mod resource;
mod soak;
mod summary;
mod target;

pub use check::{Kind, Span, Verdict, Violation, check};
pub use fleet::Fleet;
pub use history::{ClientId, Entry, Event, History, Lock, Time};
pub use leasehold_testbed::Result;
pub use soak::Soak;
pub use summary::Summary;
pub use target::Target;
