//! The attribute macro of leasehold.
