//! The growing pauses between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// Work that has lasted this long was sound, so its end starts the pauses anew.
const SOUND_TERM: Duration = Duration::from_secs(60);

/// Pauses that double up to a limit. Each is stretched at random to up to twice its length.
pub(super) struct Backoff {
    builder: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    pub(super) fn up_to(longest: Duration) -> Self {
        let builder = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(longest)
            .without_max_times()
            .with_jitter();
        Self { builder, pauses: builder.build() }
    }

    /// For a store that keeps failing.
    pub(super) fn for_store() -> Self {
        Self::up_to(Duration::from_millis(500))
    }

    /// For work that keeps ending.
    pub(super) fn for_work() -> Self {
        Self::up_to(Duration::from_secs(15))
    }

    pub(super) fn reset(&mut self) {
        self.pauses = self.builder.build();
    }

    pub(super) fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or(FIRST_PAUSE)
    }

    /// The pause after work that ended when it had lasted this long.
    pub(super) fn pause_after(&mut self, lasted: Duration) -> Duration {
        if lasted >= SOUND_TERM {
            self.reset();
        }
        self.next_pause()
    }
}
