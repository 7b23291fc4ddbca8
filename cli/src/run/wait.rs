//! Waits for the lock, and tells a person at a terminal what for.

use std::future::pending;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use leasehold::{ErrorKind, Guard, Locks, MAX_LABEL_BYTES};

use crate::arguments::Terms;
use crate::failure::{Failure, Result, status};
use crate::list::claimant;
use crate::output::{self, count, span};

const LONG_WAIT: Duration = Duration::from_secs(1);

pub async fn acquire(locks: &Locks, terms: &Terms) -> Result<Guard> {
    let mut request = locks
        .request(&terms.name)
        .mode(terms.mode())
        .label(terms.label.clone().unwrap_or_else(|| default_label(terms)));
    if let Some(limit) = terms.wait() {
        request = request.wait(limit);
    }
    if let Some(limit) = terms.max_hold {
        request = request.max_hold(limit);
    }
    let acquire = async {
        match terms.once_per {
            Some(period) => request.once_per(period).acquire().await,
            None => request.acquire().await,
        }
    };
    let acquired = tokio::select! {
        acquired = acquire => acquired,
        never = explain(locks, &terms.name) => never,
    };
    acquired.map_err(|error| match error.kind() {
        ErrorKind::Busy if error.due_in().is_some() => {
            Failure::new(status::BUSY, format_args!("skipped: {error}"))
        }
        ErrorKind::Busy => {
            let waited = terms.wait().filter(|limit| !limit.is_zero());
            let waited = waited.map(|limit| format!(" after {}", span(limit))).unwrap_or_default();
            let message =
                format_args!("lock {:?} is busy{waited}; `leasehold list` shows who has it", terms.name);
            Failure::new(status::BUSY, message)
        }
        _ => error.into(),
    })
}

/// The program's file name. Its arguments may be secret, and stay out of the store.
fn default_label(terms: &Terms) -> String {
    let program = terms.command.first().and_then(|program| Path::new(program).file_name());
    let mut label = format!("run {}", program.unwrap_or_default().display());
    while label.len() > MAX_LABEL_BYTES {
        label.pop();
    }
    label
}

async fn explain<T>(locks: &Locks, name: &str) -> T {
    while io::stderr().is_terminal() {
        tokio::time::sleep(LONG_WAIT).await;
        // If the store fails, the wait itself will say so.
        let claims = locks.inspect(name).await.unwrap_or_default();
        let mut holders = claims.iter().filter(|claim| claim.granted);
        if let Some(first) = holders.next() {
            let others = match holders.count() {
                0 => String::new(),
                others => format!(" and {}", count(others, "other")),
            };
            output::say(format_args!("waiting for lock {name:?}, held by {}{others}", claimant(first)));
            break;
        }
    }
    pending().await
}
