//! The Redis backend of leasehold.

mod backend;
mod options;

pub use backend::RedisBackend;
pub use options::{RedisOptions, Topology};
