//! When a sender waits for its answer on its own thread.
//!
//! Where the server is near, passing an answer between threads takes as long as the request. But a sender that waits
//! keeps its thread from other tasks, so it may only while it is alone and the answers are quick.

use std::time::Duration;

/// How long a sender waits. It sleeps, as spinning would keep a server on this machine from the core that it is
/// woken on. The kernel may add 50 µs.
pub(super) const PATIENCE: Duration = Duration::from_micros(100);
/// This many senders in a row must have been alone, or the others may be tasks that wait for the same thread.
const CALM: u32 = 4;
/// After a wait in vain, twice as many senders as last time do not wait, up to this many.
const LONGEST_REST: u32 = 1024;
/// The last of this many that have waited in a row lets its thread's other tasks run.
const STREAK: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// How many more senders do not wait.
    rest: u32,
    /// How many did not after the last wait, which was in vain.
    last_rest: u32,
    streak: u32,
}

impl Pace {
    /// Whether the sender that has just waited should yield.
    pub(super) fn take_yield(&mut self) -> bool {
        let is_due = self.streak >= STREAK;
        if is_due {
            self.streak = 0;
        }
        is_due
    }

    /// Whether this sender waits.
    pub(super) fn admits(&mut self, is_alone: bool) -> bool {
        let waits = is_alone && self.rest == 0;
        self.rest = if is_alone { self.rest.saturating_sub(1) } else { self.rest.max(CALM) };
        self.streak = if waits { self.streak + 1 } else { 0 };
        waits
    }

    pub(super) fn waited(&mut self, answered: bool) {
        self.last_rest = if answered { 0 } else { (self.last_rest * 2).clamp(1, LONGEST_REST) };
        self.rest = self.last_rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of these lone senders wait, and how many yield.
    fn send(pace: &mut Pace, senders: u32, answered: bool) -> (u32, u32) {
        (0..senders).fold((0, 0), |(waits, yields), _| {
            let waited = pace.admits(true);
            if waited {
                pace.waited(answered);
            }
            (waits + u32::from(waited), yields + u32::from(pace.take_yield()))
        })
    }

    #[test]
    fn a_loop_on_a_near_server_still_lets_other_tasks_run() {
        assert_eq!(send(&mut Pace::default(), 10 * STREAK, true), (10 * STREAK, 10));
    }

    #[test]
    fn a_far_server_is_seldom_waited_for() {
        let (waits, _) = send(&mut Pace::default(), 100 * LONGEST_REST, false);
        assert!((100..=110).contains(&waits), "{waits}");
    }

    #[test]
    fn nobody_waits_in_company_or_right_after() {
        let mut pace = Pace::default();
        assert!(!pace.admits(false));
        assert_eq!(send(&mut pace, CALM + 1, true), (1, 0));
    }
}
