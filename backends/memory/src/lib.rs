//! The in-process backend of leasehold.
//!
//! Applications use it through the `leasehold` crate, as `backend = "memory"` or in `leasehold::testing`.

mod backend;
mod descriptor;
mod queue;
mod store;

pub use backend::MemoryBackend;
#[doc(hidden)]
pub use descriptor::descriptor;
pub use store::MemoryStore;
