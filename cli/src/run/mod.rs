//! `leasehold run`: holds a lock around a command.

mod clock;
mod group;
pub mod guardian;
mod supervise;
mod terminal;
mod timing;
mod wait;

use std::pin::pin;
use std::time::Duration;

use leasehold::{Config, ErrorKind, Guard, Locks};

use self::guardian::Guardian;
use self::supervise::{Ending, supervise};
use self::timing::Timing;
use crate::arguments::Terms;
use crate::failure::{Failure, Result, status};
use crate::output;
use crate::signals::Signals;
use crate::stores::Stores;

pub async fn run(stores: &Stores, terms: &Terms) -> Result<u8> {
    timing::check_terms(terms)?;
    let locks = stores.client()?;
    let mut signals = Signals::ending()?;
    // It starts up while the store is being asked.
    let guardian = Guardian::start()?;

    let granted = tokio::select! {
        biased;
        signal = signals.next_ending() => Err(Ok(status::of_signal(signal.as_raw()))),
        prepared = prepare(&stores.config, &locks, terms) => prepared.map_err(Err),
    };
    let (guard, timing) = match granted {
        Ok(granted) => granted,
        Err(outcome) => {
            // A claim whose removal goes unanswered expires, and the outcome matters more.
            let _ = locks.close_within(Duration::ZERO).await;
            return match outcome {
                Err(Failure { status: status::BUSY, .. }) if terms.busy_exit_code == 0 => Ok(0),
                Err(busy @ Failure { status: status::BUSY, .. }) => {
                    busy.report();
                    Ok(terms.busy_exit_code)
                }
                outcome => outcome,
            };
        }
    };

    let Ending { outcome, interrupted, survivors } =
        supervise(terms, &guard, &timing, guardian, &mut signals).await;
    if survivors {
        output::say("some of the command's processes could not be killed, so the lock is left to expire");
        let _ = locks.close_within(Duration::ZERO).await;
        return outcome;
    }
    let left = timing.left_of(terms.at_least.unwrap_or_default());
    let lingers = outcome.is_ok() && !interrupted && !left.is_zero();
    if lingers {
        tokio::select! {
            () = tokio::time::sleep(left) => {}
            _ = signals.next_ending() => {}
            _ = guard.lost() => {}
        }
    }
    let succeeded = terms.once_per.is_some() && matches!(outcome, Ok(0));
    let released = if succeeded { complete(&locks, guard).await } else { release(&locks, guard).await };
    match (released, outcome) {
        (Ok(()), outcome) | (_, outcome @ Err(_)) => outcome,
        // A claim that turns out to be gone may have gone while the command ran.
        (Err(error), Ok(ended)) if error.kind() == ErrorKind::Lost && !lingers => Err(Failure::new(
            status::LOST,
            format_args!("{error}; the command had ended with status {ended}"),
        )),
        (Err(error), Ok(ended)) => {
            output::say(format_args!("after the command had ended: {error}"));
            Ok(ended)
        }
    }
}

/// Takes the lock, and makes sure that a command can be stopped in time under it.
async fn prepare(config: &Config, locks: &Locks, terms: &Terms) -> Result<(Guard, Timing)> {
    let guard = wait::acquire(locks, terms).await?;
    refuse_memory(config, locks, &terms.name).await?;
    let timing = Timing::settle(&guard, terms).await?;
    Ok((guard, timing))
}

/// The claim that was just granted shows which store serves the name. Most configs need no look at it.
async fn refuse_memory(config: &Config, locks: &Locks, name: &str) -> Result<()> {
    let is_memory = |store: &str| config.backend(store) == Some("memory");
    if config.stores().any(is_memory)
        && let Some(claim) = locks.inspect(name).await?.iter().find(|claim| is_memory(&claim.store))
    {
        let message = format_args!(
            "store {:?} has the memory backend, which excludes no other process; use a store with a server",
            claim.store
        );
        return Err(Failure::new(status::CONFIG, message));
    }
    Ok(())
}

/// Leaves the mark and releases. Closing comes after that, since it ends the guard.
async fn complete(locks: &Locks, guard: Guard) -> leasehold::Result<()> {
    let completed = guard.complete().await;
    let _ = locks.close_within(Duration::ZERO).await;
    completed
}

/// Releases while closing, so that both share the one `request_timeout` that closing takes at most.
async fn release(locks: &Locks, guard: Guard) -> leasehold::Result<()> {
    let (mut release, mut close) = (pin!(guard.release()), pin!(locks.close_within(Duration::ZERO)));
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
