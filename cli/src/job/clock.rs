//! A clock that a supervisor and its guardians share, and that counts suspend where the system has one.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Timers stand still during suspend, so no wait for a deadline is longer than this.
pub const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// The time since the machine started.
pub fn now() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}

pub fn until(moment: Duration) -> Duration {
    moment.saturating_sub(now())
}
