//! Bounds the requests that a partition has under way, other than renewals and releases. The rest wait here, the
//! oldest call's first. So a call that needs several requests is not sent to the back after each.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::backend::Scan;
use crate::claim::Claim;
use crate::runtime::Moment;

/// A claim that is still wanted this long after its call's wait limit has passed to a call with more time.
const OVERSTAY: Duration = Duration::from_millis(250);

/// With no turn ending for this long, those who have one may be stuck.
const STALL: Duration = Duration::from_millis(250);

/// What a request other than an acquire is about.
#[derive(Clone, Copy)]
pub(crate) enum Topic<'a> {
    Store,
    Name(&'a str),
    /// A lock that this client holds. It goes first, so that no call is granted only to wait with its lock.
    Held(&'a str),
}

impl<'a> From<&'a Scan> for Topic<'a> {
    fn from(scan: &'a Scan) -> Self {
        if let Scan::Name(name) = scan { Self::Name(name) } else { Self::Store }
    }
}

/// A turn that is not a claim's. Drop it to pass it on.
pub(crate) type Turn = Box<dyn Send>;

pub(super) enum Request<C> {
    /// A claim to place, and the call that it was made for.
    Claim(C, Arc<Claim>),
    /// The way to a task that wants the turn for something else.
    Other(oneshot::Sender<Turn>),
}

impl<C> Request<C> {
    fn is_wanted(&self) -> bool {
        match self {
            Self::Claim(_, claim) => claim.is_wanted(),
            Self::Other(task) => !task.is_closed(),
        }
    }
}

/// A request, and the call that it is made for.
pub(super) struct Unsent<C> {
    pub(super) request: Request<C>,
    pub(super) began: Moment,
    /// When the call came to this step, and when it gives up.
    pub(super) span: Option<(Moment, Moment)>,
    /// How many requests the call has yet to make in a row, with this one.
    pub(super) steps: u32,
}

pub(super) struct Backlog<C> {
    turns: usize,
    under_way: usize,
    /// By when their calls began, then by the steps that those have left, and then by arrival.
    waiting: BTreeMap<(Moment, u32, u64), Unsent<C>>,
    arrivals: u64,
    /// Those whose turn came too near their wait limit. The first in a backlog is always nearly out of time, so
    /// sending them in order would keep the store busy with claims that nobody waits for any more.
    hopeless: VecDeque<Unsent<C>>,
    /// With this many in all, those that are no longer wanted are weeded out.
    weed_at: usize,
    /// When a request last had to wait.
    full_at: Option<Moment>,
    /// When a turn last began or ended.
    moved: Moment,
    /// About how long a turn takes.
    latency: Duration,
}

impl<C> Backlog<C> {
    pub(super) fn new(turns: usize) -> Self {
        let (under_way, waiting, arrivals, hopeless, full_at, latency) = Default::default();
        Self {
            turns,
            under_way,
            waiting,
            arrivals,
            hopeless,
            weed_at: turns,
            full_at,
            moved: Moment::START,
            latency,
        }
    }

    pub(super) fn was_full_since(&self, moment: Moment) -> bool {
        self.full_at >= Some(moment) || self.under_way == self.turns
    }

    pub(super) fn has_stalled(&self, now: Moment) -> bool {
        self.under_way == self.turns && now - self.moved >= STALL
    }

    /// Returns the request if it has a turn at once.
    pub(super) fn join(&mut self, unsent: Unsent<C>, now: Moment) -> Option<Request<C>> {
        if self.under_way < self.turns {
            (self.under_way, self.moved) = (self.under_way + 1, now);
            return Some(unsent.request);
        }
        if self.waiting.len() + self.hopeless.len() >= self.weed_at {
            self.waiting.retain(|_, it| it.request.is_wanted());
            self.hopeless.retain(|it| it.request.is_wanted());
            self.weed_at = self.turns.max(2 * (self.waiting.len() + self.hopeless.len()));
        }
        (self.arrivals, self.full_at) = (self.arrivals + 1, Some(now));
        self.waiting.insert((unsent.began, unsent.steps, self.arrivals), unsent);
        None
    }

    /// Ends a turn, which `took` this long if that tells of the next. Returns the request that has it next.
    pub(super) fn pass(&mut self, took: Option<Duration>, now: Moment) -> Option<Request<C>> {
        self.latency = took.map_or(self.latency, |took| self.latency - self.latency / 16 + took / 16);
        self.moved = now;
        let next = self.next(now);
        if next.is_none() {
            self.under_way -= 1;
            (self.hopeless, self.weed_at) = (VecDeque::new(), self.turns);
        }
        next.map(|next| next.request)
    }

    fn next(&mut self, now: Moment) -> Option<Unsent<C>> {
        while let Some(first) = self.hopeless.front() {
            match first.span {
                _ if !first.request.is_wanted() => drop(self.hopeless.pop_front()),
                Some((_, deadline)) if now >= deadline + OVERSTAY => return self.hopeless.pop_front(),
                _ => break,
            }
        }
        while let Some((_, first)) = self.waiting.pop_first() {
            let needed = self.latency.saturating_mul(first.steps.saturating_mul(2));
            match first.span {
                _ if !first.request.is_wanted() => {}
                // It has waited for longer than it has left, which a call's later step seldom has.
                Some((came, deadline)) if deadline - now <= needed.min(now - came) => {
                    self.hopeless.push_back(first);
                }
                _ => return Some(first),
            }
        }
        // The turn would go unused otherwise. The last has the most time left.
        std::iter::from_fn(|| self.hopeless.pop_back()).find(|it| it.request.is_wanted())
    }
}
