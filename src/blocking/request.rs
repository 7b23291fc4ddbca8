//! A request that is acquired by a blocking call.

use std::time::Duration;

use super::guard::{Guard, MultiGuard, OnceGuard};
use super::wait::wait;
use crate::{Mode, Outcome, Result};

/// A request for a lock, or for several, with the terms and the errors of an async [`Request`](crate::Request).
///
/// ```
/// # use std::time::Duration;
/// # let locks = leasehold::blocking::Locks::in_memory()?;
/// let request = locks.request("report").wait(Duration::from_secs(2));
/// let outcome = request.run(|guard| format!("written under {}", guard.token()))?;
/// assert!(outcome.into_result()?.starts_with("written"));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a request does nothing until it is acquired or run"]
pub struct Request<G = crate::Guard>(pub(super) crate::Request<G>);

macro_rules! terms {
    ($($term:ident($($value:ident: $type:ty)?))+) => {$(
        #[doc = concat!("As [`", stringify!($term), "`](crate::Request::", stringify!($term), ") on an async request.")]
        pub fn $term(self $(, $value: $type)?) -> Self {
            Self(self.0.$term($($value)?))
        }
    )+};
}

impl<G> Request<G> {
    terms! {
        wait(limit: Duration)
        deadline(deadline: std::time::Instant)
        max_hold(limit: Duration)
        min_hold(least: Duration)
        mode(mode: Mode)
        shared()
        permits(count: u32)
        label(label: impl Into<String>)
        require_cp()
    }
}

macro_rules! ways_to_acquire {
    ($($guard:ident)+) => {$(
        impl Request<crate::$guard> {
            /// Waits for the grant.
            pub fn acquire(self) -> Result<$guard> {
                wait(self.0.acquire())?.map($guard)
            }

            /// Takes the grant if that needs no waiting, or no more than the wait limit. Otherwise returns `None`.
            pub fn try_acquire(self) -> Result<Option<$guard>> {
                Ok(wait(self.0.try_acquire())??.map($guard))
            }

            /// Waits for the grant, and [runs](Guard::run) `work` under it.
            pub fn run<T>(self, work: impl FnOnce(&$guard) -> T) -> Result<Outcome<T>> {
                Ok(self.acquire()?.run(work))
            }
        }
    )+};
}

ways_to_acquire!(Guard MultiGuard);

/// A request for a lock that is granted only if its work is due, with the errors of an async [`Once`](crate::Once).
#[derive(Debug)]
#[must_use = "a request does nothing until it is acquired or run"]
pub struct Once(crate::Once);

impl Request {
    /// As [`once_per`](crate::Request::once_per) on an async request.
    pub fn once_per(self, period: Duration) -> Once {
        Once(self.0.once_per(period))
    }
}

impl Once {
    /// Waits for the lock, and returns it if the work is due.
    pub fn acquire(self) -> Result<OnceGuard> {
        wait(self.0.acquire())?.map(OnceGuard)
    }

    /// Returns `None` if the lock is busy or the work is not due.
    pub fn try_acquire(self) -> Result<Option<OnceGuard>> {
        Ok(wait(self.0.try_acquire())??.map(OnceGuard))
    }

    /// As [`Request::run`], if the work is due. The run has succeeded if `work` returns `Ok` with the lock held.
    pub fn run<T, E>(self, work: impl FnOnce(&OnceGuard) -> Result<T, E>) -> Result<Outcome<Result<T, E>>> {
        Ok(self.acquire()?.try_run(work))
    }
}
