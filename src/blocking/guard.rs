//! Held locks that are released by a blocking call.

use std::ops::Deref;

use super::wait::wait;
use crate::{Loss, Outcome, Result};

macro_rules! guard {
    ($(#[$doc:meta])+ $name:ident) => {
        $(#[$doc])+
        #[derive(Debug)]
        #[must_use = "the lock is released as soon as its guard is dropped"]
        pub struct $name(pub(super) crate::$name);

        impl $name {
            /// Waits until the lock is lost, and returns the reason.
            pub fn lost(&self) -> Result<Loss> {
                wait(self.0.lost())
            }

            /// Releases the lock, after its minimum hold if it has one. It fails if the lock had been lost. After
            /// any other failure the release goes on in the background, as after a drop.
            pub fn release(self) -> Result<()> {
                wait(self.0.release())?
            }

            /// Calls `work` unless the lock is lost already, and then releases the lock.
            ///
            /// Nothing can stop blocking work, so it should look at `is_held` between its steps. If the lock was
            /// lost meanwhile, the outcome is [`Late`](Outcome::Late).
            pub fn run<T>(self, work: impl FnOnce(&Self) -> T) -> Outcome<T> {
                run(self, work, |guard| guard.loss(), |guard, _| guard.release())
            }
        }

        impl Deref for $name {
            type Target = crate::$name;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    };
}

guard! {
    /// A held lock. It is renewed in the background until the guard is released or dropped.
    Guard
}

guard! {
    /// Several held locks. The loss of any is a loss of the guard.
    MultiGuard
}

/// The held lock of work that is due, as an async [`OnceGuard`](crate::OnceGuard).
#[derive(Debug)]
#[must_use = "the lock is released, and no mark is left, as soon as its guard is dropped"]
pub struct OnceGuard(pub(super) crate::OnceGuard);

impl OnceGuard {
    /// Waits until the lock is lost, and returns the reason.
    pub fn lost(&self) -> Result<Loss> {
        wait(self.0.lost())
    }

    /// Ends work that succeeded: leaves the mark that has later runs skipped, and releases the lock.
    pub fn complete(self) -> Result<()> {
        wait(self.0.complete())?
    }

    /// Ends work that did not succeed: releases the lock, and leaves the work due.
    pub fn abandon(self) -> Result<()> {
        wait(self.0.abandon())?
    }

    /// As [`Guard::run`], but it leaves the mark if `work` returns `Ok` with the lock held.
    pub fn try_run<T, E>(self, work: impl FnOnce(&Self) -> Result<T, E>) -> Outcome<Result<T, E>> {
        let end = |guard: Self, result: &Result<T, E>| {
            if result.is_ok() { guard.complete() } else { guard.abandon() }
        };
        run(self, work, |guard| guard.loss(), end)
    }
}

impl Deref for OnceGuard {
    type Target = crate::Guard;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Calls `work` unless the guard is lost already, and then ends the guard.
fn run<G, T>(
    guard: G,
    work: impl FnOnce(&G) -> T,
    loss_of: impl Fn(&G) -> Option<Loss>,
    end: impl FnOnce(G, &T) -> Result<()>,
) -> Outcome<T> {
    if let Some(loss) = loss_of(&guard) {
        return Outcome::Cancelled(loss);
    }
    let value = work(&guard);
    match loss_of(&guard).or(end(guard, &value).err().and_then(|error| error.loss())) {
        Some(loss) => Outcome::Late(value, loss),
        None => Outcome::Finished(value),
    }
}
