//! The suite on the memory backend.

use std::alloc::System;

use cap::Cap;
use leasehold::testing::{MemoryBackend, MemoryStore};
use leasehold_conformance::{Plugin, Suite};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

fn main() -> std::process::ExitCode {
    let residue = |store: &MemoryStore| vec!["a name's queue".to_owned(); store.name_count()];
    let fixture = Plugin::with_stores_that_forget(
        MemoryStore::new,
        residue,
        MemoryStore::forget,
        |store, settings, runtime| Ok(MemoryBackend::new(store, settings.ttl, runtime)),
    );
    Suite::new().topology("memory", fixture.hands_over().heap(|| HEAP.allocated())).run()
}
