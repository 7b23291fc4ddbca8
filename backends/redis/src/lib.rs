//! The Redis backend of leasehold: standalone, Sentinel, Cluster and Redlock.
//!
//! A lock is one hash key, and every step on it is part of an atomic Lua script. Applications use this
//! crate through `leasehold` and its feature `redis`.

mod backend;
mod batch;
mod connection;
mod diagnose;
mod error;
mod inspect;
mod lanes;
mod layout;
mod ledger;
mod options;
mod queue;
mod record;
mod redlock;
mod renew;
mod script;
mod session;
mod step;
mod subscription;
mod task;
mod wait;

pub use backend::RedisBackend;
pub use options::{RedisOptions, Topology};
