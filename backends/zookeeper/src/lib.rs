//! The ZooKeeper backend of leasehold.
//!
//! Applications turn on the `zookeeper` feature of the `leasehold` crate, and name the backend in their config.

mod backend;

pub use backend::ZooKeeperBackend;
