//! The store-independent half of leasehold: claims, guards and the watchdog.
//!
//! Applications depend on the `leasehold` crate, which re-exports what they need of this one.

pub mod backend;
mod builder;
mod check;
mod client;
mod details;
mod election;
mod error;
mod guarantees;
mod guard;
mod hold;
mod inspect;
mod ledger;
mod mode;
mod moving;
mod multi;
mod outcome;
mod owner;
mod request;
mod route;
mod store;
mod telemetry;
mod token;

pub use builder::{ClientBuilder, RouteSpec};
pub use check::{MovePhase, Report, RouteReport, StoreReport};
pub use client::Client;
pub use election::{Election, LeaderWatch, Leadership};
pub use error::{Error, ErrorKind, Loss, Result};
pub use guarantees::{Consistency, Guarantees};
pub use guard::Guard;
pub use inspect::{ClaimInfo, Listing};
pub use mode::{MAX_PERMITS, Mode};
pub use moving::{Cutover, CutoverProgress};
pub use multi::{MultiGuard, Tokens};
pub use outcome::Outcome;
pub use owner::Owner;
pub use request::{MAX_LABEL_BYTES, MAX_LOCKS_PER_REQUEST, MAX_NAME_BYTES, Request};
pub use store::StorePolicy;
pub use token::{MAX_GENERATION, Token};
