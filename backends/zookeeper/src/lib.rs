//! The ZooKeeper backend of leasehold.
