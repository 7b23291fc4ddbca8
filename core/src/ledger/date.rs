//! The time in a store, as far as a client knows it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::claim::millis;

/// A time since 1970 by the store's clock. A reading is rounded and takes a while to arrive, so it has bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Date {
    earliest: Duration,
    likely: Duration,
    latest: Duration,
    is_stores: bool,
}

impl Date {
    /// `own` is this host's clock, which fills in what the reading leaves open.
    pub(crate) fn new(reading: SystemTime, uncertainty: Duration, own: SystemTime) -> Self {
        let since_1970 = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default();
        let earliest = since_1970(reading);
        let latest = earliest.saturating_add(uncertainty);
        Self { earliest, likely: since_1970(own).clamp(earliest, latest), latest, is_stores: true }
    }

    /// For a store that shows no time.
    pub(crate) fn of_host(own: SystemTime) -> Self {
        Self { is_stores: false, ..Self::new(own, Duration::ZERO, own) }
    }

    pub(crate) fn is_stores(self) -> bool {
        self.is_stores
    }

    pub(crate) fn after(self, elapsed: Duration) -> Self {
        Self {
            earliest: self.earliest.saturating_add(elapsed),
            likely: self.likely.saturating_add(elapsed),
            latest: self.latest.saturating_add(elapsed),
            ..self
        }
    }

    /// In milliseconds, for asking whether something has surely ended.
    pub(crate) fn earliest(self) -> u64 {
        millis(self.earliest)
    }

    /// In milliseconds, for setting when something ends.
    pub(crate) fn latest(self) -> u64 {
        millis(self.latest)
    }

    /// In microseconds, for tokens.
    pub(crate) fn likely_micros(self) -> u64 {
        self.likely.as_micros().try_into().unwrap_or(u64::MAX)
    }

    #[cfg(test)]
    pub(crate) fn exactly(millis: u64) -> Self {
        let time = UNIX_EPOCH + Duration::from_millis(millis);
        Self::new(time, Duration::ZERO, time)
    }
}
