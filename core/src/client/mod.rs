//! One client's use of one store: the driver of its [lines](Line) and [claims](Claim).
//!
//! Those two decide, and do nothing. [`Store::tell`] gives a line an event, and [`Store::obey`] takes a claim's
//! order. Both do the effects once the state's lock is dropped.

mod backlog;
mod breaker;
mod call;
mod caller;
mod close;
mod errand;
mod inspect;
mod marks;
mod partition;
mod policy;
mod reads;
mod record;
mod remote;
mod stake;
mod timetable;
mod trial;
mod turn;
mod watchdog;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use backlog::Backlog;
pub(crate) use backlog::Topic;
pub(crate) use caller::{Ask, Pass, Patience};
use caller::{Caller, Ticket};
pub use inspect::ClaimInfo;
pub(crate) use inspect::page_under;
pub use marks::Mark;
pub(crate) use marks::MarkEntry;
use parking_lot::Mutex;
use partition::Partition;
pub use policy::StorePolicy;
use reads::Reads;
pub(crate) use stake::Stake;
use timetable::Timetable;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
pub(crate) use trial::SCRATCH;
pub(crate) use turn::overloaded;

use crate::backend::LockBackend;
use crate::backend::kit::shrink;
use crate::claim::life::{self, Order};
use crate::claim::{Claim, ClaimId};
use crate::ledger::Load;
use crate::line::{self, Effect, Event, Line, WINDOW};
use crate::runtime::{Engine, Runtime};
use crate::{Error, ErrorKind, Guarantees, Result};

/// Opens the throwaway namespace with this id, inside a store's own.
pub(crate) type Scratch = Box<dyn Fn(&str) -> Result<Arc<dyn LockBackend>> + Send + Sync>;

pub(crate) struct Store {
    pub(crate) name: Arc<str>,
    pub(crate) policy: StorePolicy,
    pub(crate) guarantees: Guarantees,
    pub(crate) runtime: Runtime,
    /// Set if its locks are another library's.
    pub(crate) is_foreign: bool,
    pub(crate) scratch: OnceLock<Scratch>,
    pub(crate) backend: Arc<dyn LockBackend>,
    engine: Arc<Engine>,
    state: Mutex<State>,
    partitions: Vec<Arc<Partition>>,
    record: Mutex<Option<Load>>,
    reads: Arc<Reads>,
    calls: AtomicU64,
    waiters: AtomicUsize,
    /// Has a token for each claim that is held.
    guards: TaskTracker,
    /// Has one for each claim on its way out of the store.
    departures: TaskTracker,
    /// Signals that the watchdog is due sooner than it thinks.
    alarm: Arc<Notify>,
}

struct State {
    lines: HashMap<Arc<str>, Line<Arc<Caller>, Ticket>>,
    /// The claims that the store may have, with their token of `guards` or `departures`.
    claims: foldhash::HashMap<ClaimId, (Arc<Claim>, Option<TaskTrackerToken>)>,
    /// One for each partition's requests, and then one for each partition's calls that need several.
    backlogs: Vec<Backlog<Arc<Caller>>>,
    last_id: ClaimId,
    phase: Phase,
    timetable: Timetable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    /// No new claim is made or granted.
    Closing,
    /// The backend is called no more.
    Closed,
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the client is closed")
}

fn busy(name: &str) -> Error {
    Error::new(ErrorKind::Busy, format_args!("lock {name:?} is busy"))
}

type Effects = line::Effects<Arc<Caller>, Ticket>;

impl State {
    fn ensure_open(&self) -> Result<()> {
        if self.phase == Phase::Open { Ok(()) } else { Err(closed()) }
    }

    fn track(&mut self, claim: &Claim, tracker: &TaskTracker) {
        if let Some((_, token)) = self.claims.get_mut(&claim.id()) {
            *token = Some(tracker.token());
        }
    }

    fn forget(&mut self, claim: &Claim) {
        self.claims.remove(&claim.id());
        shrink(&mut self.claims);
    }

    /// A name has a line only while that is not idle.
    fn step(&mut self, store: &Store, name: &Arc<str>, event: Event<Arc<Caller>, Ticket>) -> Effects {
        let window = if store.guarantees.fair && !store.is_foreign { WINDOW } else { 1 };
        let mut line = match self.lines.entry(name.clone()) {
            Entry::Occupied(line) => line,
            Entry::Vacant(place) => place.insert_entry(Line::new(window)),
        };
        let mint = |caller: &Arc<Caller>| caller.ticket(self.last_id.advance());
        let effects = line.get_mut().step(event, store.runtime.now(), mint);
        if line.get().is_idle() {
            line.remove();
            shrink(&mut self.lines);
        }
        effects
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
        let (runtime, schedule) = (engine.runtime.clone(), backend.schedule());
        let (lines, claims, record, reads, calls, waiters, alarm) = Default::default();
        let partitions = Partition::all(schedule.partitions);
        let timetable = Timetable::new(policy.ttl, schedule.renewals_per_ttl);
        let [guards, departures] = [(); 2].map(|()| TaskTracker::new());
        // Closed, a tracker says whenever it is empty.
        _ = (guards.close(), departures.close());
        let store = Arc::new(Self {
            name: name.into(),
            guarantees: Guarantees {
                shared: backend.guarantees().shared && !is_foreign,
                permits: backend.guarantees().permits && !is_foreign,
                ..backend.guarantees()
            },
            state: Mutex::new(State {
                lines,
                claims,
                backlogs: [1, 2]
                    .iter()
                    .flat_map(|times| partitions.iter().map(move |it| Backlog::new(it.acquires * times)))
                    .collect(),
                last_id: ClaimId::random(),
                phase: Phase::Open,
                timetable,
            }),
            partitions,
            is_foreign,
            scratch: OnceLock::new(),
            policy,
            runtime,
            backend,
            engine,
            record,
            reads,
            calls,
            waiters,
            guards,
            departures,
            alarm,
        });
        store.start_watchdog();
        store
    }

    /// Gives a name's line an event.
    fn tell(self: &Arc<Self>, name: &Arc<str>, event: Event<Arc<Caller>, Ticket>) {
        let effects = self.state.lock().step(self, name, event);
        self.perform(effects, closed);
    }

    /// `cause` is the error of the calls that fail.
    fn perform(self: &Arc<Self>, effects: Effects, cause: impl Fn() -> Error) {
        for effect in effects {
            match effect {
                Effect::Place(caller, Ticket(claim)) => {
                    if self.state.lock().line_up(self, &caller, &claim) {
                        self.runtime.spawn(self.errand(caller, claim));
                    }
                }
                Effect::Withdraw(Ticket(claim)) => {
                    self.state.lock().track(&claim, &self.departures);
                    self.obey(&claim, claim.step(life::Event::Leave));
                }
                Effect::Wait(caller) => caller.must_wait(),
                Effect::Grant(caller, Ticket(claim)) => caller.answer(Ok(Stake::new(self.clone(), claim))),
                Effect::Busy(caller) => {
                    let doubt = self.partition(&caller.ask.name).doubt();
                    caller.answer(Err(doubt.unwrap_or_else(|| busy(&caller.ask.name))));
                }
                Effect::Fail(caller) => caller.answer(Err(cause())),
            }
        }
    }

    /// Takes the order of a claim that may be on its way out.
    fn obey(self: &Arc<Self>, claim: &Arc<Claim>, order: Option<Order>) {
        match order {
            Some(Order::Release) => drop(self.runtime.spawn(self.clone().depart(claim.clone()))),
            Some(Order::Forget) => self.left(claim, true),
            _ => {}
        }
    }

    /// Tells the claim's line that it is out of the way, and if it is `gone` forgets it.
    fn left(self: &Arc<Self>, claim: &Claim, gone: bool) {
        let mut state = self.state.lock();
        let effects = state.step(self, &claim.name, Event::Left);
        if gone {
            state.forget(claim);
        }
        drop(state);
        self.perform(effects, closed);
    }
}
