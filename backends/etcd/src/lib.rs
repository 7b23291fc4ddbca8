//! The etcd backend of leasehold.
