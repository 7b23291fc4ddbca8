//! The in-process backend of leasehold.
//!
//! Applications use it through the `leasehold` crate, as `backend = "memory"` or in `leasehold::testing`.

mod backend;
mod queue;
mod store;

pub use backend::MemoryBackend;
pub use store::MemoryStore;
