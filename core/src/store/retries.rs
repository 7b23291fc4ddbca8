//! When a request that failed as unavailable is repeated.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::policy::StorePolicy;
use crate::runtime::{Moment, Runtime};
use crate::{Error, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The repeats that are left to one request.
pub(super) struct Retries<'a> {
    policy: &'a StorePolicy,
    runtime: &'a Runtime,
    /// The configured pauses, and when the first attempt failed.
    backoff: Option<(ExponentialBackoff, Moment)>,
    /// When the latest attempt began.
    pub(super) attempt_began: Moment,
}

impl<'a> Retries<'a> {
    pub(super) fn new(policy: &'a StorePolicy, runtime: &'a Runtime) -> Self {
        Self { policy, runtime, backoff: None, attempt_began: runtime.now() }
    }

    /// Waits for the next attempt, or returns the error if there is to be none. A call that holds a lock or is queued
    /// for one `rides_out` an outage of a quarter of the TTL, as its renewals do, however few its retries.
    pub(super) async fn pause_after(&mut self, error: Error, rides_out: bool) -> Result<()> {
        if !error.is_unavailable() {
            return Err(error);
        }
        let policy = self.policy;
        let (backoff, first_failure) = self.backoff.get_or_insert_with(|| {
            let builder = ExponentialBuilder::new()
                .with_min_delay(policy.retry_interval)
                .with_max_delay(policy.retry_interval.max(LONGEST_PAUSE))
                .with_max_times(policy.retry_attempts as usize);
            (builder.with_jitter().build(), self.runtime.now())
        });
        let pause = match backoff.next() {
            Some(pause) => pause,
            None if rides_out && self.attempt_began < *first_failure + policy.ttl / 4 => policy.short_pause(),
            None => return Err(error),
        };
        self.pause(pause).await;
        Ok(())
    }

    /// Waits for the next attempt without spending a retry.
    pub(super) async fn pause(&mut self, pause: Duration) {
        self.runtime.sleep(pause).await;
        self.attempt_began = self.runtime.now();
    }
}
