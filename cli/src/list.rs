//! `leasehold list`: holders and waiters, as a table or as JSON.

use std::time::Duration;

use leasehold::{ClaimInfo, Locks, Mode, Token};
use serde::Serialize;

use crate::failure::Result;
use crate::output::{self, cell};

const HEADINGS: [&str; 9] = ["NAME", "STATE", "MODE", "TOKEN", "AGE", "STORE", "HOST", "PID", "LABEL"];

pub async fn list(locks: &Locks, prefix: &str, json: bool) -> Result<u8> {
    let (mut listing, mut claims) = (locks.list(prefix), Vec::new());
    while let Some(page) = listing.next_page().await? {
        claims.extend(page);
    }
    // The sort is stable, so each name's claims stay in the order of their queue.
    claims.sort_by(|left, right| left.name.cmp(&right.name));
    if json {
        output::print_json(&Vec::from_iter(claims.iter().map(Entry::from)))?;
    } else {
        output::print_table([HEADINGS.map(String::from)].into_iter().chain(claims.iter().map(row)))?;
    }
    Ok(0)
}

/// Who made a claim, for use in a sentence.
pub fn claimant(claim: &ClaimInfo) -> String {
    let label = claim.label.as_deref().map(|label| format!("{}, ", cell(label))).unwrap_or_default();
    format!("process {} on {} ({label}token {})", claim.pid, cell(&claim.host), claim.token)
}

fn row(claim: &ClaimInfo) -> [String; HEADINGS.len()] {
    [
        cell(&claim.name),
        if claim.granted { "held" } else { "waiting" }.into(),
        claim.mode.to_string(),
        claim.token.to_string(),
        output::span(Duration::from_secs(claim.age().as_secs())).to_string().replace(' ', ""),
        cell(&claim.store),
        cell(&claim.host),
        claim.pid.to_string(),
        cell(claim.label.as_deref().unwrap_or("-")),
    ]
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    granted: bool,
    mode: &'a str,
    permits: Option<u32>,
    token: Token,
    age_ms: u128,
    store: &'a str,
    host: &'a str,
    pid: u32,
    label: Option<&'a str>,
}

impl<'a> From<&'a ClaimInfo> for Entry<'a> {
    fn from(claim: &'a ClaimInfo) -> Self {
        let (mode, permits) = match claim.mode {
            Mode::Shared => ("shared", None),
            Mode::Permits(count) => ("permits", Some(count)),
            _ => ("exclusive", None),
        };
        Self {
            name: &claim.name,
            granted: claim.granted,
            mode,
            permits,
            token: claim.token,
            age_ms: claim.age().as_millis(),
            store: &claim.store,
            host: &claim.host,
            pid: claim.pid,
            label: claim.label.as_deref(),
        }
    }
}
