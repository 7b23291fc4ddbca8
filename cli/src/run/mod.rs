//! `leasehold run`: holds a lock around a command.

mod wait;

use std::fs::File;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use leasehold::{ErrorKind, Guard, Locks, OnceGuard};
use rustix::process::Signal;

use self::wait::Held;
use crate::arguments::RunOptions;
use crate::failure::{Failure, Result, status};
use crate::job::{Command, Ending, Guardian, Job, Timing};
use crate::output;
use crate::signals::Signals;
use crate::stores::Stores;

pub async fn run(stores: &Stores, options: &RunOptions) -> Result<u8> {
    check_options(options)?;
    let locks = stores.client()?;
    let mut signals = Signals::catch()?;
    // It starts up while the store is being asked.
    let guardian = Guardian::start(Stdio::inherit())?;

    let prepared = tokio::select! {
        biased;
        signal = signals.next_ending() => {
            close(&locks).await;
            return Ok(signals.die_or_return(status::of_signal(signal.as_raw())));
        }
        prepared = prepare(stores, &locks, options) => prepared,
    };
    let (guard, timing) = match prepared {
        Ok(granted) => granted,
        Err(failure) => {
            close(&locks).await;
            return apply_busy_exit_code(failure, options.busy_exit_code);
        }
    };

    let ending = supervise(guardian, options, &guard, &timing, &mut signals).await;
    let exit_status = if ending.survivors {
        output::say("some of the command's processes could not be killed, so the lock is left to expire");
        close(&locks).await;
        ending.outcome?
    } else {
        let lingered = linger(options, &ending, &guard, &timing, &mut signals).await;
        let succeeded = matches!(ending.outcome, Ok(0)) && !ending.interrupted;
        let released = match guard {
            Held::Once(guard) if succeeded => complete(&locks, guard).await,
            guard => release(&locks, guard).await,
        };
        let exit_status = ending.outcome?;
        match released {
            Ok(()) => {}
            // A claim that turns out to be gone may have gone while the command ran.
            Err(error) if error.kind() == ErrorKind::Lost && !lingered => {
                let message = format!("{error}; the command had ended with status {exit_status}");
                return Err(Failure::new(status::LOST, message));
            }
            Err(error) => output::say(format_args!("after the command had ended: {error}")),
        }
        exit_status
    };
    Ok(signals.die_or_return(exit_status))
}

/// Refuses options that contradict each other.
fn check_options(options: &RunOptions) -> Result<()> {
    let Some(most) = options.max_hold else { return Ok(()) };
    let fault = if options.at_least.is_some_and(|least| least > most) {
        "--at-least must not be longer than --max-hold"
    } else if options.job.kill_after.is_some_and(|grace| grace >= most) {
        "--kill-after must be shorter than --max-hold, of which it is the last part"
    } else {
        return Ok(());
    };
    Err(Failure::new(status::USAGE, fault))
}

fn apply_busy_exit_code(failure: Failure, code: u8) -> Result<u8> {
    match (failure.status, code) {
        (status::BUSY, 0) => Ok(0),
        (status::BUSY, status) => Err(Failure { status, ..failure }),
        _ => Err(failure),
    }
}

/// Takes the lock, and makes sure that a command can be stopped in time under it.
async fn prepare(stores: &Stores, locks: &Locks, options: &RunOptions) -> Result<(Held, Timing)> {
    let guard = wait::acquire(locks, options).await?;
    stores.refuse_memory(locks, &options.job.name).await?;
    let timing = Timing::settle(&guard, options.job.kill_after, options.max_hold).await?;
    Ok((guard, timing))
}

async fn supervise(
    guardian: Guardian,
    options: &RunOptions,
    guard: &Guard,
    timing: &Timing,
    signals: &mut Signals,
) -> Ending {
    // At a terminal the command stays in the shell's job, where it can read the keyboard and gets Ctrl-C and Ctrl-Z
    // with the rest. Elsewhere it has a group of its own, so that a signal to this one reaches it only once.
    let leads_group = File::open("/dev/tty").is_err();
    let command = Command { words: &options.job.command, variables: Vec::new(), leads_group };
    let mut job = Job::start(guardian, command, guard, timing).await;
    loop {
        tokio::select! {
            // A signal that made the command exit must be seen before that exit.
            biased;
            caught = signals.next() => job.forward(caught).await,
            () = job.ended() => return job.finish(),
        }
    }
}

/// Keeps the lock for what is left of `--at-least`. Returns whether it did.
async fn linger(
    options: &RunOptions,
    ending: &Ending,
    guard: &Guard,
    timing: &Timing,
    signals: &mut Signals,
) -> bool {
    let left = timing.left_of(options.at_least.unwrap_or_default());
    let has_run = !matches!(ending.outcome, Err(_) | Ok(status::CANNOT_RUN | status::NOT_FOUND));
    // To many programs HUP means to reload.
    let is_asked_to_end = signals.last_ending().is_some_and(|signal| signal != Signal::HUP);
    if left.is_zero() || !has_run || is_asked_to_end {
        return false;
    }
    tokio::select! {
        () = tokio::time::sleep(left) => {}
        _ = signals.next_ending() => {}
        _ = guard.lost() => {}
    }
    true
}

/// Closes the client. A claim that is still held, or whose removal goes unanswered, expires.
async fn close(locks: &Locks) {
    let _ = locks.close_within(Duration::ZERO).await;
}

/// Leaves the mark and releases. Closing comes after that, since it ends the guard.
async fn complete(locks: &Locks, guard: OnceGuard) -> leasehold::Result<()> {
    let completed = guard.complete().await;
    close(locks).await;
    completed
}

/// Releases while closing, so that both share the one `request_timeout` that closing takes at most.
async fn release(locks: &Locks, guard: Held) -> leasehold::Result<()> {
    let mut release = pin!(guard.release());
    let mut close = pin!(locks.close_within(Duration::ZERO));
    tokio::select! {
        biased;
        released = &mut release => {
            let _ = close.await;
            released
        }
        closed = &mut close => match closed {
            Ok(()) => release.await,
            unanswered => unanswered,
        },
    }
}
