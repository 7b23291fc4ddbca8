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
                self.run_and(work, |guard, _| guard.release())
            }

            pub(super) fn run_and<T>(
                self,
                work: impl FnOnce(&Self) -> T,
                end: impl FnOnce(Self, &T) -> Result<()>,
            ) -> Outcome<T> {
                if let Some(loss) = self.loss() {
                    return Outcome::Cancelled(loss);
                }
                let value = work(&self);
                match self.loss().or(end(self, &value).err().and_then(|error| error.loss())) {
                    Some(loss) => Outcome::Late(value, loss),
                    None => Outcome::Finished(value),
                }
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

impl Guard {
    /// Releases the lock after work that succeeded. If it was asked for [once per period](super::Request::once_per),
    /// this first leaves the mark that has later runs skipped.
    pub fn complete(self) -> Result<()> {
        wait(self.0.complete())?
    }
}
