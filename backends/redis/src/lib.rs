//! The Redis backend of leasehold: standalone, Sentinel, Cluster and Redlock. Applications use it through
//! `leasehold` and its feature `redis`.
//!
//! A lock is one hash key. `DESIGN.md` has the layout and the whole safety argument, which rests on these:
//!
//! - Every action on a claim is part of one script, names the claim's id, and can be repeated.
//! - A sequence is above both the last one and the server's clock, so it rises after a loss of data too.
//! - A lease counts from when its acquire or renewal was sent. A published grant extends nothing.
//! - Redlock writes a token back to a majority before it hands it out.
//! - A server that may have forgotten claims is noticed before its answer is used, and grants wait for their leases.
//!
//! Begin with `Queues`, which serves every mode but Redlock, and `Action`, which is what it sends.

mod abstention;
mod acquire;
mod action;
mod backend;
mod batch;
mod bells;
mod claims;
mod clock;
mod connection;
mod descriptor;
mod diagnose;
mod error;
mod index;
mod inspect;
mod keyspace;
mod layout;
mod marks;
mod note;
mod options;
mod protocol;
mod queues;
mod record;
mod redlock;
mod release;
mod renew;
mod review;
mod scan;
mod script;
mod stored;
mod sweep;
mod wait;
mod witness;

#[doc(hidden)]
pub use descriptor::descriptor;
