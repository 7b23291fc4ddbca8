//! The PostgreSQL backend of leasehold.
//!
//! A lock is the rows of one name in a table of claims, and every step on it is part of one call of a procedure in
//! [`LAYOUT`]. Applications use [`PostgresBackend`] through `leasehold` and its feature `postgres`.

mod acquire;
mod backend;
mod batch;
mod connection;
mod crowd;
mod descriptor;
mod diagnose;
mod error;
mod inbox;
mod inspect;
mod layout;
mod listener;
mod marks;
mod options;
mod record;
mod release;
mod renew;
mod review;
mod store;
mod survey;
mod sweep;
mod time;
mod wait;

pub use backend::PostgresBackend;
#[doc(hidden)]
pub use descriptor::descriptor;
pub use layout::LAYOUT;
