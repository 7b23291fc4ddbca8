//! The suite on the memory backend.

use leasehold::testing::{MemoryBackend, MemoryStore};
use leasehold_conformance::{Plugin, Suite};

fn main() -> std::process::ExitCode {
    let residue = |store: &MemoryStore| vec!["a name's queue".to_owned(); store.name_count()];
    let fixture = Plugin::with_stores(MemoryStore::new, residue, |store, settings, runtime| {
        Ok(MemoryBackend::new(store, settings.ttl, runtime))
    });
    Suite::new().topology("memory", fixture).run()
}
