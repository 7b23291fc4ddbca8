//! The etcd backend of leasehold.
//!
//! A claim is a key on a lease of its client, and a lock's queue is its keys in the order of their creation. It is
//! safe for four reasons, which `DESIGN.md` gives in full:
//!
//! 1. One transaction puts a key and reads its queue, so a grant is judged at one revision (`acquire`, `wait`).
//! 2. A lease counts from when its keepalive was sent, and only within one Raft term (`lease`, `renew`).
//! 3. A key is never used again while a request on it may still arrive (`claims`).
//! 4. No reply of a cluster that may have been restored is used before the client is told (`history`, `review`).

mod acquire;
mod backend;
mod batch;
mod claims;
mod connection;
mod descriptor;
mod diagnose;
mod error;
mod history;
mod inspect;
mod lanes;
mod layout;
mod lease;
mod marks;
mod mutex;
mod namespace;
mod record;
mod release;
mod renew;
mod review;
mod survey;
mod wait;

pub use backend::EtcdBackend;
#[doc(hidden)]
pub use descriptor::descriptor;
