//! The ZooKeeper backend of leasehold.
//!
//! Applications turn on the `zookeeper` feature of the `leasehold` crate, and name the backend in their config.
//!
//! A claim is an ephemeral sequential node under its name's container, and its sequence is the node's `czxid`.
//! It needs ZooKeeper 3.6 or later.

mod acquire;
mod backend;
mod batch;
mod connection;
mod diagnose;
mod error;
mod hints;
mod inspect;
mod layout;
mod ledger;
mod login;
mod queue;
mod record;
mod release;
mod renew;
mod step;
mod wait;

pub use backend::ZooKeeperBackend;
