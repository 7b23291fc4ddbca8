//! The host name by which clients know the servers, and the loopback address that it has.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use leasehold_testbed::Link;
use tempfile::TempDir;

use crate::Result;

#[derive(Debug)]
pub(crate) struct Address {
    folder: TempDir,
    moves: AtomicU8,
}

impl Address {
    /// Builds a resolver for the clients alone, so that the system's names stay as they are.
    pub fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        std::fs::write(folder.path().join("resolver.c"), include_str!("resolver.c"))?;
        let arguments = ["-shared", "-fPIC", "-o", "resolver.so", "resolver.c", "-ldl"];
        let built = Command::new("cc").args(arguments).current_dir(&folder).status();
        if !built.is_ok_and(|status| status.success()) {
            return Err("cc could not build the clients' resolver".into());
        }
        Ok(Self { folder, moves: AtomicU8::new(0) })
    }

    /// What a client needs in its environment to resolve the name.
    pub fn variables(&self) -> [(&'static str, PathBuf); 2] {
        [("LD_PRELOAD", "resolver.so"), ("SOAK_ADDRESS", "address")]
            .map(|(variable, file)| (variable, self.folder.path().join(file)))
    }

    /// A store's table with the name in place of the address.
    pub fn in_table(table: &str) -> String {
        table.replace("127.0.0.1:", "store.test:")
    }

    /// Moves the links and the name to the next address. Nothing answers at the old one any more.
    pub fn advance<'a>(&self, mut links: impl Iterator<Item = &'a Link>) -> Result<Ipv4Addr> {
        let address = Ipv4Addr::new(127, 0, 1, 1 + self.moves.fetch_add(1, Relaxed) % 128);
        links.try_for_each(|link| link.listen_also_on(address))?;
        let next = self.folder.path().join("next");
        std::os::unix::fs::symlink(address.to_string(), &next)?;
        std::fs::rename(next, self.folder.path().join("address"))?;
        Ok(address)
    }
}
