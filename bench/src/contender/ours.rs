//! leasehold as a contender.

use async_trait::async_trait;
use leasehold::{Guard, Locks};

use super::{Locker, Lockers, each};
use crate::Result;

struct Ours {
    locks: Locks,
    name: String,
    guard: Option<Guard>,
}

pub fn lockers(locks: &Locks, names: &[String]) -> Lockers {
    each(names, |name| Ours { locks: locks.clone(), name: name.to_owned(), guard: None })
}

#[async_trait]
impl Locker for Ours {
    async fn lock(&mut self) -> Result<()> {
        self.guard = Some(self.locks.lock(&self.name).await?);
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        Ok(self.guard.take().ok_or("not locked")?.release().await?)
    }
}
