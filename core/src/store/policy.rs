//! How a client treats a store.

use std::time::Duration;

use crate::backend::{AfterDataLoss, Signals};

/// How a client treats a store, whatever its backend.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StorePolicy {
    /// The TTL that the backend asks for.
    pub ttl: Duration,
    /// How long the backend lets one request take.
    pub request_timeout: Duration,
    /// How often a request that failed as unavailable is repeated.
    pub retry_attempts: u32,
    /// The pause before the first repeat. Later pauses double.
    pub retry_interval: Duration,
    /// The generation of the store's tokens.
    pub generation: u8,
    /// After how many unavailable calls in a row new ones fail fast, or 0 for never.
    pub breaker_threshold: u32,
    /// How many calls may wait at once.
    pub max_waiters: Option<usize>,
    /// A wait that lasts this long is logged.
    pub warn_after_wait: Option<Duration>,
    /// A hold that lasts this long is logged.
    pub warn_after_hold: Option<Duration>,
    /// What the client does when the store has lost data.
    pub after_data_loss: AfterDataLoss,
    /// Those of the backend's settings.
    pub signals: Signals,
}

impl Default for StorePolicy {
    fn default() -> Self {
        let settings = crate::backend::Settings::default();
        Self {
            ttl: settings.ttl,
            request_timeout: settings.request_timeout,
            retry_attempts: 4,
            retry_interval: Duration::from_millis(200),
            generation: 0,
            breaker_threshold: 5,
            max_waiters: None,
            warn_after_wait: None,
            warn_after_hold: None,
            after_data_loss: settings.after_data_loss,
            signals: settings.signals,
        }
    }
}

impl StorePolicy {
    /// The pause between attempts that a lease's deadline makes urgent.
    pub(super) fn short_pause(&self) -> Duration {
        (self.ttl / 20).min(Duration::from_millis(250))
    }
}
