//! The etcd backend of leasehold.
//!
//! A claim is a key on its client's one lease, and a lock's queue is its keys in the order of their creation.

mod backend;
mod batch;
mod connection;
mod diagnose;
mod error;
mod inspect;
mod layout;
mod lease;
mod ledger;
mod record;
mod renew;
mod store;
mod wait;

pub use backend::EtcdBackend;
