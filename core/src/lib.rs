//! The store-independent half of leasehold: claims, guards and the watchdog.
//!
//! Applications depend on the `leasehold` crate, which re-exports what they need of this one.
//!
//! A call is a message to the client's thread, which sends every request, keeps every limit, and answers once. Four
//! pure state machines decide what that thread does: `Life`, what becomes of one claim; `Line`, who is next among one
//! name's calls; `Scheduler`, which request is sent next; and `Health`, whether a store answers.
//!
//! Each layer imports only those below it:
//!
//! | folder | holds |
//! |---|---|
//! | `service` | Singletons, partitions and schedules, on one loop above requests |
//! | `locks` | What users call: requests, guards, owners and elections |
//! | `client` | A set of stores and routes, and the operator's tools |
//! | `route` | Which store serves a name, and holding a lock in two: during a move, or with `also` |
//! | `store` | One store's driver, which applies the effects, renews and closes |
//! | `line`, `scheduler`, `health`, `ledger` | The pure parts. A ledger is the text of a namespace's record. |
//! | `descriptor` | All that a config knows of a backend |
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
mod health;
mod ledger;
mod line;
mod locks;
mod mode;
mod name;
mod route;
mod runtime;
mod scheduler;
mod service;
mod store;
mod telemetry;
mod token;

pub use client::Client;
pub use client::builder::ClientBuilder;
pub use client::check::{MovePhase, Report, RouteReport, StoreReport};
pub use client::listing::Listing;
pub use client::recovery::Pause;
#[doc(hidden)]
pub use descriptor::{Descriptor, StoreUrl, lists_only_port, url_escaped};
pub use error::{Error, ErrorKind, Loss, Result};
pub use guarantees::{Consistency, Guarantees};
pub use locks::cutover::{Cutover, CutoverProgress};
pub use locks::election::{Election, LeaderWatch, Leadership};
pub use locks::guard::Guard;
pub use locks::multi::{MultiGuard, Tokens};
pub use locks::once::{Once, OnceGuard};
pub use locks::outcome::Outcome;
pub use locks::owner::Owner;
pub use locks::request::Request;
pub use mode::{MAX_PERMITS, Mode};
pub use name::{MAX_LABEL_BYTES, MAX_LOCKS_PER_REQUEST, MAX_NAME_BYTES};
pub use route::RouteSpec;
pub use service::{MAX_PARTITIONS, Partitions, Singleton, Term, WorkOutput};
#[cfg(feature = "schedule")]
pub use service::{Schedule, ScheduleInfo, Tick};
pub use store::{ClaimInfo, Mark, StorePolicy};
pub use token::{MAX_GENERATION, Token};
