//! Decides which of a partition's requests is sent next, or which of a route's calls begins, as a pure state machine.
//!
//! A request needs a *permit*, and there are only so many. More requests would just wait in the backend, where they
//! could delay renewals and would be sent after their calls have given up. Renewals need none.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::runtime::Moment;

/// Releases have permits of their own, so that they and other requests never wait for each other.
const RELEASES_PER_REQUEST: usize = 4;

/// With up to one in this many permits in use, requests hardly wait for each other in the backend. Only then is a late
/// request sent, as the store answers sooner and it may be in time.
const UNCROWDED_SHARE: usize = 4;

/// The order in which waiting requests are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Release,
    /// A request about a lock that is held, which should not be kept while it waits.
    Holder,
    /// The oldest call is first, and then the one that is furthest on. So a call that needs several requests is
    /// finished before others begin.
    Call {
        began: Moment,
        /// How many requests the call has yet to make in a row, with this one.
        requests_left: u32,
    },
}

/// A waiting request's place. Those of equal priority are in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    priority: Priority,
    arrival: u64,
}

struct Waiting<T> {
    request: T,
    /// When its call gives up.
    deadline: Option<Moment>,
}

/// `T` is what the driver starts a waiting request with.
pub(crate) struct Scheduler<T> {
    releases: Lane<T>,
    others: Lane<T>,
    arrivals: u64,
    latency: Duration,
    /// When a request other than a release last had to wait.
    full_at: Option<Moment>,
}

struct Lane<T> {
    permits: usize,
    under_way: usize,
    waiting: BTreeMap<Place, Waiting<T>>,
    /// Those that were passed over because their calls would give up before the answer. In a long queue that is true
    /// of every request that reaches the front, so serving them in order would get nothing done.
    late: BTreeMap<Place, Waiting<T>>,
}

impl<T> Scheduler<T> {
    pub(crate) fn new(permits: usize) -> Self {
        Self {
            releases: Lane::new(permits * RELEASES_PER_REQUEST),
            others: Lane::new(permits),
            arrivals: 0,
            latency: Duration::ZERO,
            full_at: None,
        }
    }

    /// Takes a permit if one is free, which it is only while no request waits but late ones.
    pub(crate) fn try_start(&mut self, priority: Priority) -> bool {
        let lane = self.lane(priority);
        let is_free = lane.under_way < lane.permits;
        if is_free {
            lane.under_way += 1;
        }
        is_free
    }

    /// Has a request wait after [`try_start`](Self::try_start) has failed.
    pub(crate) fn enqueue(
        &mut self,
        request: T,
        priority: Priority,
        deadline: Option<Moment>,
        now: Moment,
    ) -> Place {
        self.arrivals += 1;
        if priority != Priority::Release {
            self.full_at = Some(now);
        }
        let place = Place { priority, arrival: self.arrivals };
        self.lane(priority).waiting.insert(place, Waiting { request, deadline });
        place
    }

    /// Takes a request out. Returns `false` if it has been given a permit already.
    pub(crate) fn cancel(&mut self, place: Place) -> bool {
        let lane = self.lane(place.priority);
        lane.waiting.remove(&place).or_else(|| lane.late.remove(&place)).is_some()
    }

    /// Takes a permit back. Returns the request that has it next.
    pub(crate) fn finish(&mut self, priority: Priority, now: Moment) -> Option<T> {
        let latency = self.latency;
        let lane = self.lane(priority);
        let next = lane.next(latency, now);
        if next.is_none() {
            lane.under_way -= 1;
        }
        next
    }

    /// Takes note of how long a request took to be answered.
    pub(crate) fn measured(&mut self, took: Duration) {
        self.latency = self.latency - self.latency / 16 + took / 16;
    }

    /// About how long a request takes.
    pub(crate) fn latency(&self) -> Duration {
        self.latency
    }

    /// Whether a call that began at `moment` may have had to wait for a permit.
    pub(crate) fn was_full_since(&self, moment: Moment) -> bool {
        self.full_at >= Some(moment) || self.is_full()
    }

    /// Whether a request other than a release would have to wait now.
    pub(crate) fn is_full(&self) -> bool {
        self.others.under_way == self.others.permits
    }

    /// Whether so many requests other than releases are under way that they may wait for each other in the backend.
    pub(crate) fn is_crowded(&self) -> bool {
        self.others.is_crowded()
    }

    fn lane(&mut self, priority: Priority) -> &mut Lane<T> {
        if priority == Priority::Release { &mut self.releases } else { &mut self.others }
    }
}

impl<T> Lane<T> {
    fn new(permits: usize) -> Self {
        Self { permits, under_way: 0, waiting: BTreeMap::new(), late: BTreeMap::new() }
    }

    fn is_crowded(&self) -> bool {
        self.under_way > self.permits.div_ceil(UNCROWDED_SHARE)
    }

    fn next(&mut self, latency: Duration, now: Moment) -> Option<T> {
        while let Some((place, first)) = self.waiting.pop_first() {
            if !is_late(place.priority, first.deadline, latency, now) {
                return Some(first.request);
            }
            self.late.insert(place, first);
        }
        if self.is_crowded() {
            return None;
        }
        // The newest call has the most time left.
        self.late.pop_last().map(|(_, last)| last.request)
    }
}

/// Twice the usual time is asked for, so that a call which is begun is not late for its next request.
fn is_late(priority: Priority, deadline: Option<Moment>, latency: Duration, now: Moment) -> bool {
    let (Priority::Call { requests_left, .. }, Some(deadline)) = (priority, deadline) else { return false };
    deadline - now <= latency.saturating_mul(requests_left).saturating_mul(2)
}
