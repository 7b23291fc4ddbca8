//! The in-process backend of leasehold.
