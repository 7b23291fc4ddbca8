//! The Redis backend of leasehold.
