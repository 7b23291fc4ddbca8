//! Holds locks the way Curator's `InterProcessMutex` or kazoo's `Lock` does, on this backend's sessions and leases.

mod contend;
mod mutexes;
mod recipe;

pub use mutexes::protocol;
