//! The leasehold command with one more backend, which has a config key and URL schemes of its own.
//!
//! `cargo run -p leasehold-cli --example own_command -- --url 'shelf://localhost?drawer=3' check`

use leasehold::backend::{Runtime, Settings};
use leasehold::testing::{MemoryBackend, MemoryStore};

/// The keys that only this backend has.
#[derive(serde::Deserialize)]
struct Options {
    drawer: u8,
}

/// The memory backend stands in for yours, so these locks exclude no other process.
fn open(settings: Settings, runtime: Runtime) -> leasehold::Result<MemoryBackend> {
    let Options { drawer } = settings.options()?;
    let store = MemoryStore::of_namespace(&format!("{drawer}/{}", settings.namespace));
    Ok(MemoryBackend::new(store, settings.ttl, runtime))
}

/// All that the program has to do.
pub fn main() -> std::process::ExitCode {
    leasehold_cli::main(|builder| {
        builder.backend("shelf", open).url_schemes("shelf", 7070, &["shelf"], &["shelfs"])
    })
}
