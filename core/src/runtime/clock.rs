//! The clock of a client's deadlines.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

/// A reading of a [`Runtime`](super::Runtime)'s clock, to the nanosecond. Arithmetic on it saturates, after five
/// centuries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

impl Moment {
    /// When the clock began.
    pub(crate) const START: Self = Self(0);
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A clock that never goes back.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Epoch);

#[derive(Clone, Copy, Debug)]
enum Epoch {
    Real(boot_time::Instant),
    /// With the date at which it began.
    Tokio(tokio::time::Instant, SystemTime),
}

impl Clock {
    /// Real time, which counts the time that the machine was suspended.
    pub fn real() -> Self {
        Self(Epoch::Real(boot_time::Instant::now()))
    }

    /// The current tokio runtime's time, which a test can pause.
    pub fn tokio() -> Self {
        Self(Epoch::Tokio(tokio::time::Instant::now(), SystemTime::now()))
    }

    /// The time now.
    pub fn now(&self) -> Moment {
        let elapsed = match self.0 {
            Epoch::Real(epoch) => epoch.elapsed(),
            Epoch::Tokio(epoch, _) => epoch.elapsed(),
        };
        Moment::START + elapsed
    }

    /// The date now. On tokio's clock it moves with that clock.
    pub fn date(&self) -> SystemTime {
        match self.0 {
            Epoch::Real(_) => SystemTime::now(),
            Epoch::Tokio(epoch, date) => date + epoch.elapsed(),
        }
    }
}
