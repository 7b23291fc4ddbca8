//! How a config names and opens a store in memory.

use std::sync::Arc;

use leasehold_core::backend::{LockBackend, Runtime, Settings};
use leasehold_core::{Descriptor, Result, StoreUrl};

use crate::backend::MemoryBackend;
use crate::store::MemoryStore;

/// The backend `memory`.
pub fn descriptor() -> Descriptor {
    Descriptor {
        check_options: Some(Descriptor::no_options),
        read_url,
        has_scratch: true,
        ..Descriptor::new("memory", open)
    }
}

fn open(settings: Settings, runtime: Runtime) -> Result<Arc<dyn LockBackend>> {
    let scratch = settings.scratch.map(|id| format!("\0{id}")).unwrap_or_default();
    let store = MemoryStore::of_namespace(&(settings.namespace + &scratch));
    Ok(Arc::new(MemoryBackend::new(store, settings.ttl, runtime)))
}

fn read_url(url: &mut StoreUrl) -> Result<(), String> {
    if url.hosts.is_empty() && url.path.is_empty() {
        return Ok(());
    }
    Err("memory:// has no host and no path; write memory://?namespace=NAME".into())
}
