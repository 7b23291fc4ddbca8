//! The suite that holds every leasehold backend to the same promises.
//!
//! There is one list of [`cases`]. Each runs in a namespace of its own, on a [`Fixture`] that opens clients
//! and, if it can, breaks their links, counts what they leave behind and restarts the store. A case that a
//! fixture cannot run is reported with the reason.
//!
//! - [`Suite`] makes a test program of the cases.
//! - [`Plugin`] is a ready fixture for any backend, link faults included.
//! - [`verify`] runs the cases that need no control of the server against a live deployment.
//!
//! ```no_run
//! # use leasehold::backend::{Runtime, Settings};
//! # use leasehold::testing::MemoryBackend as MyBackend;
//! # fn connect(_: Settings, _: Runtime) -> leasehold::Result<MyBackend> { unimplemented!() }
//! use leasehold_conformance::{Plugin, Suite};
//!
//! // A test program with `harness = false`.
//! fn main() -> std::process::ExitCode {
//!     let fixture = Plugin::new(connect).server(r#"endpoints = ["127.0.0.1:5432"]"#);
//!     Suite::new().topology("mine", fixture).run()
//! }
//! ```

mod case;
mod cases;
mod check;
mod fixture;
mod holder;
mod ledger;
mod log_watch;
mod need;
mod neglect;
mod plugin;
mod runner;
mod stage;
mod suite;
mod verify;
mod wire;

pub use case::{Case, Verdict};
pub use cases::cases;
pub use fixture::{Fault, Fixture, Link, Setup};
pub use need::Need;
pub use plugin::Plugin;
pub use runner::Runner;
pub use suite::Suite;
pub use verify::{verify, verify_with};

/// Why a fixture could not do what it was asked.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a fixture's call.
pub type Result<T> = std::result::Result<T, Error>;

/// Compiles the manual's snippets.
#[cfg(doctest)]
#[doc = include_str!("../../docs/writing-a-backend.md")]
struct Manual;
