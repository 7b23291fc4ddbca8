//! Throwaway Redis, etcd and ZooKeeper servers, and a fault proxy, for testing leasehold.
