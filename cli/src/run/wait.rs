//! Waits for the lock, and tells a person at a terminal what for.

use std::future::pending;
use std::io::{self, IsTerminal};
use std::ops::Deref;
use std::time::Duration;

use leasehold::{ClaimInfo, ErrorKind, Guard, Locks, Mode, OnceGuard, Pause};

use crate::arguments::RunOptions;
use crate::failure::{Failure, Result, status};
use crate::job::nesting;
use crate::list::claimant;
use crate::output::{self, count, span};

const LONG_WAIT: Duration = Duration::from_secs(1);

/// How often `--no-wait` tries during a pause, which `resume` may end early.
const PAUSE_POLL: Duration = Duration::from_millis(500);

/// The most by which a period of `--once-per` is cut short.
const LONGEST_SLACK: Duration = Duration::from_secs(5 * 60);

/// The lock around a command.
pub enum Held {
    Plain(Guard),
    Once(OnceGuard),
}

impl Held {
    /// Releases the lock, and leaves no mark.
    pub async fn release(self) -> leasehold::Result<()> {
        match self {
            Self::Plain(guard) => guard.release().await,
            Self::Once(guard) => guard.abandon().await,
        }
    }
}

impl Deref for Held {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        match self {
            Self::Plain(guard) => guard,
            Self::Once(guard) => guard,
        }
    }
}

pub async fn acquire(locks: &Locks, options: &RunOptions) -> Result<Held> {
    let enclosing = nesting::enclosing_claims(locks, &options.job.name).await?;
    let cannot_wait = might_wait_for_itself(options.mode(), &enclosing);
    let wait = if cannot_wait { Some(Duration::ZERO) } else { options.wait() };

    let mut has_said_pause = false;
    let acquired = loop {
        let acquired = tokio::select! {
            acquired = ask(locks, options, wait) => acquired,
            never = announce_wait(locks, &options.job.name) => never,
        };
        // Nobody need hold the lock in a pause, so to give up then could lose a cron line's run on every host.
        let Err(error) = &acquired else { break acquired };
        let Some(left) = error.paused_for().filter(|_| wait == Some(Duration::ZERO)) else { break acquired };
        if !has_said_pause {
            output::say(format_args!("waiting: {error}"));
            has_said_pause = true;
        }
        tokio::time::sleep(left.min(PAUSE_POLL)).await;
    };
    acquired.map_err(|error| match error.kind() {
        ErrorKind::Busy if error.due_in().is_some() => {
            Failure::new(status::BUSY, format!("skipped: {error}"))
        }
        ErrorKind::Busy if cannot_wait => held_by_caller(options),
        ErrorKind::Busy => busy(options),
        _ => error.into(),
    })
}

async fn ask(locks: &Locks, options: &RunOptions, wait: Option<Duration>) -> leasehold::Result<Held> {
    let label = options.job.label_or_default("run");
    let mut request = locks.request(&options.job.name).mode(options.mode()).label(label);
    if let Some(limit) = wait {
        request = request.wait(limit);
    }
    if let Some(limit) = options.max_hold {
        request = request.max_hold(limit);
    }
    match options.once_per {
        Some(period) => request.once_per(less_slack(period)).acquire().await.map(Held::Once),
        None => request.acquire().await.map(Held::Plain),
    }
}

/// A schedule's starts jitter. Under the full period, one that came a moment sooner than the last would be skipped.
fn less_slack(period: Duration) -> Duration {
    period - (period / 10).min(LONGEST_SLACK)
}

/// Whether a wait could end only after the commands around this one have. That holds for a reader inside a reader
/// too, since it would be waiting behind a writer.
fn might_wait_for_itself(mode: Mode, enclosing: &[ClaimInfo]) -> bool {
    match mode {
        Mode::Permits(permits) if enclosing.iter().all(|claim| claim.mode == mode) => {
            enclosing.len() >= permits as usize
        }
        _ => !enclosing.is_empty(),
    }
}

/// To a caller who set no limit to the wait, "busy" would be no answer, and `--busy-exit-code 0` would hide it.
fn held_by_caller(options: &RunOptions) -> Failure {
    let status = if options.wait().is_some() { status::BUSY } else { status::USAGE };
    Failure::new(status, nesting::refusal(&options.job.name))
}

fn busy(options: &RunOptions) -> Failure {
    let waited = match options.wait() {
        Some(limit) if !limit.is_zero() => format!(" after {}", span(limit)),
        _ => String::new(),
    };
    let message = format!("lock {:?} is busy{waited}; `leasehold list` shows who has it", options.job.name);
    Failure::new(status::BUSY, message)
}

/// Says what a long wait is for, at a terminal. It never returns.
async fn announce_wait<T>(locks: &Locks, name: &str) -> T {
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
        if let Some(pause) = locks.pauses().await.unwrap_or_default().first() {
            let Pause { store, cause, left, .. } = pause;
            output::say(format_args!(
                "store {store:?} has lost data ({cause}), and is paused for {}",
                span(*left)
            ));
            break;
        }
    }
    pending().await
}
