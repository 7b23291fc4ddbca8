//! The etcd backend of leasehold.

mod backend;

pub use backend::EtcdBackend;
