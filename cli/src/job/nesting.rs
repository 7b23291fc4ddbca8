//! The locks that are held around this process, by the commands that it runs inside of.

use leasehold::{ClaimInfo, Guard, Locks, Token};
use serde::{Deserialize, Serialize};

/// Holds a JSON array of [`Held`], outermost first.
const VARIABLE: &str = "LEASEHOLD_HELD";

#[derive(Serialize, Deserialize)]
struct Held {
    name: String,
    token: Token,
    pid: u32,
}

fn inherited() -> Vec<Held> {
    std::env::var(VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

/// The variable to give a command that runs under `guard`.
pub fn variable(guard: &Guard) -> (String, String) {
    let mut held = inherited();
    held.push(Held { name: guard.name().into(), token: guard.token(), pid: std::process::id() });
    (VARIABLE.into(), serde_json::to_string(&held).unwrap_or_default())
}

/// The claims on `name` that are held around this process.
///
/// The store is asked, and only if such a name is held. That tells the same lock from one of its name in another
/// store or namespace, however the two configs spell them, and from one that has been released since.
pub async fn enclosing_claims(locks: &Locks, name: &str) -> leasehold::Result<Vec<ClaimInfo>> {
    let mut held = inherited();
    held.retain(|held| held.name == name);
    if held.is_empty() {
        return Ok(Vec::new());
    }
    let mut claims = locks.inspect(name).await?;
    claims.retain(|claim| held.iter().any(|held| held.token == claim.token && held.pid == claim.pid));
    Ok(claims)
}

/// What to say instead of waiting for such a claim.
pub fn refusal(name: &str) -> String {
    format!(
        "lock {name:?} is busy: this command runs inside the one that holds it, and would wait for itself"
    )
}
