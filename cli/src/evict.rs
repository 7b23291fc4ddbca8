//! `leasehold evict`: removes one claim, or a mark.

use leasehold::{Locks, Token};

use crate::failure::{Failure, Result, status};
use crate::output;

pub async fn evict(locks: &Locks, name: &str, token: Token, now: bool) -> Result<u8> {
    let was_there = if now { locks.evict_now(name, token).await? } else { locks.evict(name, token).await? };
    if !was_there {
        let message =
            format!("lock {name:?} has no claim with token {token}; `leasehold list` shows its claims");
        return Err(Failure::new(status::NEGATIVE, message));
    }
    output::print(format!("evicted the claim on {name:?} with token {token}\n"))?;
    Ok(0)
}

pub async fn clear_mark(locks: &Locks, name: &str) -> Result<u8> {
    if !locks.clear_mark(name).await? {
        return Err(Failure::new(
            status::NEGATIVE,
            format_args!("lock {name:?} has no mark, so its next run is due"),
        ));
    }
    output::print(format!("removed the mark of {name:?}, so its next run is due\n"))?;
    Ok(0)
}
