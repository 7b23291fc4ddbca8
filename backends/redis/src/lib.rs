//! The Redis backend of leasehold: standalone, Sentinel, Cluster and Redlock. Applications use it through
//! `leasehold` and its feature `redis`.
//!
//! A lock is one hash key. It is safe for as long as Redis loses no write:
//!
//! - Every action on a claim is part of one script, names the claim's id, and can be repeated.
//! - A sequence is above both the last one and the server's clock, so it rises after a loss of data too.
//! - A lease counts from when its acquire or renewal was sent. A published grant extends nothing.
//! - Redlock writes a token back to a majority before it hands it out.
//!
//! Begin with `Queues`, which serves every mode but Redlock, and `Action`, which is what it sends.

mod acquire;
mod backend;
mod batch;
mod bells;
mod claims;
mod clock;
mod connection;
mod descriptor;
mod diagnose;
mod error;
mod inspect;
mod keyspace;
mod layout;
mod marks;
mod options;
mod protocol;
mod queues;
mod record;
mod redlock;
mod release;
mod renew;
mod scan;
mod script;
mod stored;
mod wait;

#[doc(hidden)]
pub use descriptor::descriptor;
