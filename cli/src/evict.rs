//! `leasehold evict`: removes one claim.

use leasehold::{Locks, Token};

use crate::failure::{Failure, Result, status};
use crate::output;

pub async fn evict(locks: &Locks, name: &str, token: Token) -> Result<u8> {
    if !locks.evict(name, token).await? {
        let message =
            format!("lock {name:?} has no claim with token {token}; `leasehold list` shows its claims");
        return Err(Failure::new(status::NEGATIVE, message));
    }
    output::print(format!("evicted the claim on {name:?} with token {token}\n"))?;
    Ok(0)
}
