//! The store-independent half of leasehold: claims, guards and the watchdog.
//!
//! Applications depend on the `leasehold` crate, which re-exports what they need of this one.
//!
//! The two types to know are `Life`, what becomes of one claim, and `Line`, who is next among one name's calls. Both
//! are pure state machines. Each layer imports only those below it:
//!
//! | folder | holds |
//! |---|---|
//! | `locks` | What users call: requests, guards, owners, elections and the operator's tools |
//! | `route` | Which store serves a name, and holding a lock in two: during a move, or with `also` |
//! | `client` | One store's driver, which does the effects, renews, tracks health and closes |
//! | `line`, `ledger` | One name's calls in this process, and a namespace's record |
//! | `backend` | The trait, and the kit that backends are built from |
//! | `claim` | The life of one claim |
//! | `runtime` | The client's thread and clock |

pub mod backend;
mod claim;
mod client;
mod descriptor;
mod error;
#[cfg(test)]
mod exhaustive;
mod guarantees;
mod ledger;
mod line;
mod locks;
mod mode;
mod name;
mod route;
mod runtime;
mod telemetry;
mod token;

pub use client::{ClaimInfo, Mark, StorePolicy};
#[doc(hidden)]
pub use descriptor::{Descriptor, StoreUrl, lists_only_port, url_escaped};
pub use error::{Error, ErrorKind, Loss, Result};
pub use guarantees::{Consistency, Guarantees};
pub use locks::builder::ClientBuilder;
pub use locks::check::{MovePhase, Report, RouteReport, StoreReport};
pub use locks::client::Client;
pub use locks::cutover::{Cutover, CutoverProgress};
pub use locks::election::{Election, LeaderWatch, Leadership};
pub use locks::guard::Guard;
pub use locks::listing::Listing;
pub use locks::multi::{MultiGuard, Tokens};
pub use locks::once::{Once, OnceGuard};
pub use locks::outcome::Outcome;
pub use locks::owner::Owner;
pub use locks::request::Request;
pub use mode::{MAX_PERMITS, Mode};
pub use name::{MAX_LABEL_BYTES, MAX_LOCKS_PER_REQUEST, MAX_NAME_BYTES};
pub use route::RouteSpec;
pub use token::{MAX_GENERATION, Token};
