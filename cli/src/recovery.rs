//! `leasehold resume` and `leasehold upgrade`: what an operator does about lost data.

use leasehold::Locks;

use crate::failure::Result;
use crate::output;

pub async fn resume(locks: &Locks) -> Result<u8> {
    print_changes(&locks.resume().await?, "grants locks again", "no store is paused")
}

pub async fn upgrade(locks: &Locks) -> Result<u8> {
    print_changes(&locks.upgrade().await?, "has the current layout now", "no store needs an upgrade")
}

/// To find nothing to do is no failure, so that a script can repeat either command.
fn print_changes(stores: &[String], change: &str, if_none: &str) -> Result<u8> {
    for store in stores {
        output::print(format!("store {store:?} {change}\n"))?;
    }
    if stores.is_empty() {
        output::print(format!("{if_none}\n"))?;
    }
    Ok(0)
}
