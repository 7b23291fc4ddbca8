//! Stretches of time in which the application does not poll: it has parked a future, or its runtime is blocked.

use std::future::poll_fn;
use std::pin::pin;
use std::task::ready;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

use crate::network::millis;

#[derive(Clone, Copy, Debug)]
pub struct Neglect {
    from: Instant,
    until: Instant,
}

impl Neglect {
    pub fn none() -> Self {
        Self { from: Instant::now(), until: Instant::now() }
    }

    /// One that begins at once or within `latest` milliseconds, and may outlast every limit and several TTLs.
    pub fn draw(random: &mut Rng, latest: u64) -> Self {
        let from = Instant::now() + if random.bool() { millis(random, latest) } else { Duration::ZERO };
        Self { from, until: from + millis(random, 8000) }
    }

    /// Whether any of it lies between `began` and now.
    pub fn struck_since(self, began: Instant) -> bool {
        self.from < self.until && self.from <= Instant::now() && began <= self.until
    }

    /// Polls the future once, and from then on only outside this stretch.
    pub async fn apply<F: Future>(self, future: F) -> F::Output {
        let mut future = pin!(future);
        let mut end = pin!(sleep_until(self.until));
        let mut has_begun = false;
        poll_fn(|context| {
            if has_begun && (self.from..self.until).contains(&Instant::now()) {
                ready!(end.as_mut().poll(context));
            }
            has_begun = true;
            future.as_mut().poll(context)
        })
        .await
    }
}
