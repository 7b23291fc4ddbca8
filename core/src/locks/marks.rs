//! The marks of a held lock, which during a move are in two stores.

use std::time::Duration;

use crate::store::HeldClaim;
use crate::{Guard, Result};

/// Those of a lock's claims that are in leasehold's own stores. During a move the old store comes first.
pub(super) fn own_claims(held: &[HeldClaim]) -> impl Iterator<Item = &HeldClaim> {
    held.iter().filter(|held| !held.store.is_foreign)
}

impl Guard {
    /// The lock's mark in each of its stores that has one.
    #[cfg(feature = "schedule")]
    pub(crate) async fn marks(&self) -> Result<Vec<crate::store::MarkEntry>> {
        let mut marks = Vec::new();
        for HeldClaim { store, claim, .. } in own_claims(&self.0.held) {
            marks.extend(store.mark_of(claim).await?);
        }
        Ok(marks)
    }

    /// Sets the lock's mark in each of its stores, to the details and the length that `compose` gives. The old store of
    /// a move comes first, so that it never lacks a mark of the new one's, and the move can be abandoned.
    pub(crate) async fn set_marks(&self, compose: impl Fn() -> (String, Duration)) -> Result<()> {
        let ensure_held = || self.loss().map_or(Ok(()), |loss| Err(self.0.error(loss)));
        for HeldClaim { store, claim, .. } in own_claims(&self.0.held) {
            ensure_held()?;
            store.set_mark(claim, &compose).await?;
        }
        ensure_held()
    }
}
