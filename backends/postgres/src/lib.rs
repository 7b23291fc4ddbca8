//! The PostgreSQL backend of leasehold.
//!
//! A lock is the rows of one name in a table of claims, and every step on it is part of one call of a procedure in
//! [`LAYOUT`]. Applications use [`PostgresBackend`] through `leasehold` and its feature `postgres`.

mod acquire;
mod backend;
mod batch;
mod claims;
mod connection;
mod descriptor;
mod diagnose;
mod error;
mod inspect;
mod layout;
mod marks;
mod options;
mod record;
mod release;
mod renew;
mod store;
mod sweep;
mod wait;

pub use backend::PostgresBackend;
#[doc(hidden)]
pub use descriptor::descriptor;
pub use layout::LAYOUT;
