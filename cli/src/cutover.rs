//! `leasehold cutover`: closes a move, or gives it up.

use std::time::{Duration, Instant};

use leasehold::{ClaimInfo, CutoverProgress, ErrorKind, Locks};
use tokio::sync::watch;

use crate::failure::{Failure, Result, status};
use crate::list::claimant;
use crate::output::{self, count};

/// Progress is printed at most this often, and only when it has changed.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// How many of the claims that are left get a line.
const NAMED: usize = 20;

pub async fn close(locks: &Locks, prefix: &str, wait: Option<Duration>) -> Result<u8> {
    let (latest, left) = watch::channel(Vec::new());
    let mut last_said: Option<(Instant, String)> = None;
    let mut cutover = locks.cutover(prefix).on_progress(move |CutoverProgress { remaining, .. }| {
        latest.send_replace(remaining.to_vec());
        let Some(first) = remaining.first() else { return };
        let claims = count(remaining.len(), "claim");
        let progress = format!("waiting for {claims} of the old config, first {}", describe(first));
        if last_said.as_ref().is_none_or(|(at, last)| at.elapsed() >= PROGRESS_INTERVAL && *last != progress)
        {
            output::say(&progress);
            last_said = Some((Instant::now(), progress));
        }
    });
    if let Some(limit) = wait {
        cutover = cutover.wait(limit);
    }
    match cutover.run().await {
        Err(error) if error.kind() == ErrorKind::Busy => return Err(unfinished(prefix, &left.borrow())),
        result => result?,
    }
    output::print(format!("the move of {prefix:?} is closed; roll out the config without `from`\n"))?;
    Ok(0)
}

pub async fn abandon(locks: &Locks, prefix: &str) -> Result<u8> {
    locks.cutover(prefix).abandon().await?;
    output::print(format!("the move of {prefix:?} is abandoned; roll the old config back out\n"))?;
    Ok(0)
}

fn unfinished(prefix: &str, left: &[ClaimInfo]) -> Failure {
    for claim in left.iter().take(NAMED) {
        output::say(format_args!("left: {}", describe(claim)));
    }
    if left.len() > NAMED {
        output::say(format_args!("and at least {} more, which `leasehold list` shows", left.len() - NAMED));
    }
    let message = format_args!(
        "the move of {prefix:?} is not closed, and the old config stays shut out; \
         run this again once those claims have ended, or with --abandon"
    );
    Failure::new(status::BUSY, message)
}

fn describe(claim: &ClaimInfo) -> String {
    format!("{:?}, {} by {}", claim.name, if claim.granted { "held" } else { "awaited" }, claimant(claim))
}
