//! The store-independent half of leasehold: claims, guards and the watchdog.
//!
//! Applications depend on the `leasehold` crate, which re-exports what they need of this one.

pub mod backend;
mod error;
mod guarantees;
mod mode;
mod telemetry;
mod token;

pub use error::{Error, ErrorKind, Loss, Result};
pub use guarantees::{Consistency, Guarantees};
pub use mode::{MAX_PERMITS, Mode};
pub use token::{MAX_GENERATION, Token};
