//! Bounds the acquires that a partition has under way. The rest wait here, with no task or timer of their own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::claim::Claim;
use crate::runtime::Moment;

/// A claim that is still wanted this long after its call's wait limit has passed to a call with more time.
const OVERSTAY: Duration = Duration::from_millis(250);

/// A claim that is to be sent, with `C`, the call that it was made for.
pub(super) struct Unsent<C> {
    pub(super) call: C,
    pub(super) claim: Arc<Claim>,
    /// When that call began, and when it gives up.
    pub(super) span: Option<(Moment, Moment)>,
}

pub(super) struct Backlog<C> {
    turns: usize,
    under_way: usize,
    waiting: VecDeque<Unsent<C>>,
    /// Those whose turn came too near their wait limit. The first in a backlog is always nearly out of time, so
    /// sending them in order would keep the store busy with claims that nobody waits for any more.
    hopeless: VecDeque<Unsent<C>>,
    /// With this many in all, those that are no longer wanted are weeded out.
    weed_at: usize,
    /// When a claim last had to wait.
    full_at: Option<Moment>,
    /// About how long it takes to place a claim.
    latency: Duration,
}

impl<C> Backlog<C> {
    pub(super) fn new(turns: usize) -> Self {
        let (under_way, waiting, hopeless, full_at, latency) = Default::default();
        Self { turns, under_way, waiting, hopeless, weed_at: turns, full_at, latency }
    }

    /// Whether a task that may never be polled again can have a turn, and leave enough for the rest.
    pub(super) fn is_quiet(&self) -> bool {
        self.under_way < self.turns / 2
    }

    pub(super) fn was_full_since(&self, moment: Moment) -> bool {
        self.full_at >= Some(moment) || self.under_way == self.turns
    }

    /// Returns the claim if it has a turn at once.
    pub(super) fn join(&mut self, unsent: Unsent<C>, now: Moment) -> Option<Unsent<C>> {
        if self.under_way < self.turns {
            self.under_way += 1;
            return Some(unsent);
        }
        if self.waiting.len() + self.hopeless.len() >= self.weed_at {
            self.waiting.retain(|it| it.claim.is_wanted());
            self.hopeless.retain(|it| it.claim.is_wanted());
            self.weed_at = self.turns.max(2 * (self.waiting.len() + self.hopeless.len()));
        }
        self.waiting.push_back(unsent);
        self.full_at = Some(now);
        None
    }

    /// Ends a turn, which `took` this long if the store answered. Returns the claim that has it next.
    pub(super) fn pass(&mut self, took: Option<Duration>, now: Moment) -> Option<Unsent<C>> {
        self.latency = took.map_or(self.latency, |took| self.latency - self.latency / 16 + took / 16);
        let next = self.next(now);
        if next.is_none() {
            self.under_way -= 1;
            (self.waiting, self.hopeless, self.weed_at) = (VecDeque::new(), VecDeque::new(), self.turns);
        }
        next
    }

    fn next(&mut self, now: Moment) -> Option<Unsent<C>> {
        while let Some(first) = self.hopeless.front() {
            match first.span {
                _ if !first.claim.is_wanted() => drop(self.hopeless.pop_front()),
                Some((_, deadline)) if now >= deadline + OVERSTAY => return self.hopeless.pop_front(),
                _ => break,
            }
        }
        while let Some(first) = self.waiting.pop_front() {
            match first.span {
                _ if !first.claim.is_wanted() => {}
                Some((began, deadline))
                    if deadline - now <= (self.latency * 2).min((deadline - began) / 2) =>
                {
                    self.hopeless.push_back(first);
                }
                _ => return Some(first),
            }
        }
        // The turn would go unused otherwise. The last has the most time left.
        std::iter::from_fn(|| self.hopeless.pop_back()).find(|it| it.claim.is_wanted())
    }
}
