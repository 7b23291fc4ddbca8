//! One client's use of one store: the driver of its [lines](Line) and [claims](Claim).
//!
//! A line decides, and does nothing. [`Store::handle_event`] gives it an event, and applies the effects once the
//! state's lock is dropped. Whatever talks to the store is a task on the client's thread.
//!
//! | file | job |
//! |---|---|
//! | `defer`, `backlog` | The calls that wait to begin, under overload |
//! | `acquire`, `waiter`, `timeout` | A call's time in its line |
//! | `place` | Gets one claim into the store, and waits for its turn there |
//! | `held_claim`, `leaving_claim` | A granted claim, and the release of any |
//! | `watchdog`, `renewal_schedule` | Renewals |
//! | `namespace` | The namespace's record, and the pause after a loss of data |
//! | `dispatcher`, `partition`, `permits`, `retries`, `breaker` | How the backend is called |
//! | `inspect`, `marks`, `self_test`, `close` | The requests that are not about taking a lock |

mod acquire;
mod backlog;
mod breaker;
mod close;
mod defer;
mod dispatcher;
mod held_claim;
mod inspect;
mod leaving_claim;
mod marks;
mod namespace;
mod partition;
mod permits;
mod place;
mod policy;
mod renewal_schedule;
mod retries;
mod self_test;
mod timeout;
mod waiter;
mod watchdog;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use backlog::Backlog;
pub(crate) use backlog::Deferral;
use dispatcher::Dispatcher;
pub(crate) use dispatcher::Topic;
pub(crate) use held_claim::HeldClaim;
pub use inspect::ClaimInfo;
pub(crate) use inspect::page_under;
pub(crate) use leaving_claim::LeavingClaim;
pub use marks::Mark;
pub(crate) use marks::MarkEntry;
pub(crate) use namespace::Known;
use namespace::Namespace;
use parking_lot::Mutex;
pub(crate) use partition::PERMITS;
pub(crate) use permits::{Permits, Turn};
pub(crate) use place::FULL_SERVER_PAUSE;
pub use policy::StorePolicy;
use renewal_schedule::RenewalSchedule;
pub(crate) use self_test::SCRATCH;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use waiter::Waiter;
pub(crate) use waiter::{StoreCall, Taker, WaitLimit};

use crate::backend::LockBackend;
use crate::backend::kit::shrink;
use crate::claim::{Claim, ClaimId};
use crate::line::{self, Call as _, Effect, Line, WINDOW};
use crate::runtime::{Engine, Runtime};
use crate::{Error, Guarantees, Result};

/// Opens the throwaway namespace with this id, inside a store's own.
pub(crate) type Scratch = Box<dyn Fn(&str) -> Result<Arc<dyn LockBackend>> + Send + Sync>;

type Event = line::Event<Arc<Waiter>, Arc<Claim>>;
type Effects = line::Effects<Arc<Waiter>, Arc<Claim>>;

pub(crate) struct Store {
    pub(crate) name: Arc<str>,
    pub(crate) policy: StorePolicy,
    pub(crate) guarantees: Guarantees,
    pub(crate) runtime: Runtime,
    /// Its locks are another library's.
    pub(crate) is_foreign: bool,
    pub(crate) scratch: OnceLock<Scratch>,
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) namespace: Arc<Namespace>,
    state: Mutex<State>,
    backlog: Arc<Backlog>,
    /// How many calls have come so far.
    calls: AtomicU64,
    /// How many calls count towards `max_waiters`.
    waiting: AtomicUsize,
    /// Has a token for each claim that is held.
    held: TaskTracker,
    /// Has one for each claim on its way out of the store.
    leaving: TaskTracker,
    /// Signals that the watchdog is due sooner than it thinks.
    alarm: Arc<Notify>,
}

struct State {
    /// A name has a line only while that is not idle. Names come from outside, so this has std's hasher.
    lines: HashMap<Arc<str>, Line<Arc<Waiter>, Arc<Claim>>>,
    /// The claims that the store may have, with their token of `held` or `leaving`.
    claims: foldhash::HashMap<ClaimId, (Arc<Claim>, Option<TaskTrackerToken>)>,
    /// The taker of each claim that is held.
    takers: foldhash::HashSet<Taker>,
    last_id: ClaimId,
    renewals: RenewalSchedule,
}

impl State {
    fn track(&mut self, claim: &Claim, tracker: &TaskTracker) {
        if let Some((_, token)) = self.claims.get_mut(&claim.id()) {
            *token = Some(tracker.token());
        }
    }

    fn forget(&mut self, claim: &Claim) {
        self.claims.remove(&claim.id());
        shrink(&mut self.claims);
        if self.takers.is_empty() && self.takers.capacity() > 1024 {
            self.takers.shrink_to_fit();
        }
    }
}

impl Store {
    pub(crate) fn start(
        name: &str,
        backend: Arc<dyn LockBackend>,
        is_foreign: bool,
        policy: StorePolicy,
        engine: Arc<Engine>,
    ) -> Arc<Self> {
        let name: Arc<str> = name.into();
        let runtime = engine.runtime.clone();
        let dispatcher =
            Arc::new(Dispatcher::new(name.clone(), &backend, is_foreign, policy.clone(), runtime.clone()));
        let mut guarantees = backend.guarantees();
        if is_foreign {
            guarantees.shared = false;
            guarantees.permits = false;
        }
        let state = State {
            lines: HashMap::new(),
            claims: foldhash::HashMap::default(),
            takers: foldhash::HashSet::default(),
            last_id: ClaimId::random(),
            renewals: RenewalSchedule::new(policy.ttl, backend.schedule().renewals_per_ttl),
        };
        let store = Arc::new(Self {
            name,
            policy,
            guarantees,
            runtime,
            is_foreign,
            scratch: OnceLock::new(),
            namespace: Arc::new(Namespace::new(dispatcher.clone())),
            dispatcher,
            state: Mutex::new(state),
            backlog: Arc::default(),
            calls: AtomicU64::new(0),
            waiting: AtomicUsize::new(0),
            held: closed_tracker(),
            leaving: closed_tracker(),
            alarm: Arc::default(),
        });
        store.start_watchdog(backend, engine);
        store.start_backlog();
        store
    }

    /// Gives a name's line an event, and applies the effects.
    fn handle_event(self: &Arc<Self>, name: &Arc<str>, event: Event) {
        let effects = self.step_line(&mut self.state.lock(), name, event);
        self.apply_effects(effects, Error::closed);
    }

    /// Gives a name's line an event. The line is made if need be, and removed once it is idle. Apply the effects after
    /// the state is unlocked.
    fn step_line(&self, state: &mut State, name: &Arc<str>, event: Event) -> Effects {
        // Where the store keeps no queue of ours, more than one claim would only be a herd.
        let window = if self.guarantees.fair && !self.is_foreign { WINDOW } else { 1 };
        let mut line = match state.lines.entry(name.clone()) {
            Entry::Occupied(line) => line,
            Entry::Vacant(place) => place.insert_entry(Line::new(window)),
        };
        let new_claim = |waiter: &Arc<Waiter>| {
            let StoreCall { name, limit, metrics, .. } = &waiter.call;
            let id = state.last_id.advance();
            Arc::new(Claim::new(
                id,
                name.clone(),
                *limit,
                waiter.waits(),
                metrics.clone(),
                self.namespace.vanished(),
            ))
        };
        let effects = line.get_mut().step(event, self.runtime.now(), new_claim);
        if line.get().is_idle() {
            line.remove();
            shrink(&mut state.lines);
        }
        effects
    }

    /// Does what a line has decided. Any call that it fails gets `error_if_failed`.
    fn apply_effects(self: &Arc<Self>, effects: Effects, error_if_failed: impl Fn() -> Error) {
        for effect in effects {
            match effect {
                Effect::Place(waiter, claim) => self.start_placing(waiter, claim),
                Effect::Withdraw(claim) => self.withdraw(&claim),
                Effect::Wait(waiter) => {
                    if let Err(too_many) = self.count_as_waiting(&waiter) {
                        waiter.answer(Err(too_many));
                    }
                }
                Effect::Grant(waiter, claim) => {
                    if !waiter.answer(Ok(claim.clone())) {
                        self.release_in_background(&claim);
                    }
                }
                Effect::Busy(waiter) => {
                    let name = &waiter.call.name;
                    let failure = self.dispatcher.partition(name).failure();
                    waiter.answer(Err(failure.unwrap_or_else(|| Error::busy(name))));
                }
                Effect::Fail(waiter) => {
                    waiter.answer(Err(error_if_failed()));
                }
            }
        }
    }

    /// Fails if the store seems to be down or grants nothing. It makes no request.
    pub(crate) fn health(&self) -> Result<()> {
        let pause = || self.namespace.pause().map_or(Ok(()), Err);
        self.dispatcher.ensure_healthy().and_then(|()| pause()).map_err(|error| error.in_store(&self.name))
    }
}

/// A closed tracker says whenever it is empty, and still takes tokens.
fn closed_tracker() -> TaskTracker {
    let tracker = TaskTracker::new();
    tracker.close();
    tracker
}
