//! Holds what callers are told against the promises, and against what the stores have.

use std::collections::BTreeMap;
use std::fmt::{Arguments, Write};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use leasehold::backend::granted_count;
use leasehold::{Guard, Mode, MultiGuard, Token};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backend::TTL;
use crate::limits::Limits;
use crate::plan::{Event, Plan};
use crate::store::Store;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    Exclusion,
    Fencing,
    LossComesFirst,
    Order,
    NoResidue,
    Renewal,
    Recovery,
    HonestErrors,
    Limits,
    Independence,
}

/// What one seed came to.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// The first promise that was broken, and how.
    pub broken: Option<(Promise, String)>,
    /// How often each kind of thing happened.
    pub counts: BTreeMap<&'static str, u64>,
    /// Every step, if that was asked for.
    pub trace: Option<String>,
}

/// Who asks for a lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caller {
    pub client: usize,
    pub task: usize,
    /// It calls through its client's one `Owner`.
    pub owned: bool,
}

/// A call for one name that keeps its place among its client's.
pub struct Waiting {
    pub caller: Caller,
    pub name: &'static str,
    pub mode: Mode,
    pub until: Instant,
}

struct Holder {
    caller: Caller,
    guard: Weak<MultiGuard>,
    was_lost: bool,
}

#[derive(Default)]
struct Notes {
    holders: Vec<Holder>,
    waiting: Vec<Waiting>,
    grants: Vec<(String, Token, Mode, Caller)>,
    /// By number. A claim that was removed at once excludes nobody, and fences nobody.
    evicted: BTreeMap<u64, Instant>,
    /// When the store last lost data.
    lost_data: Option<Instant>,
}

impl Notes {
    /// Whether a guard may still count on a lease that the store has lost. It excludes and fences all the same.
    fn may_have_lost_leases(&self) -> bool {
        self.lost_data.is_some_and(|at| at.elapsed() < TTL)
    }
}

pub struct Judge {
    /// By the generation of their tokens.
    pub stores: [Arc<Store>; 2],
    /// No request goes wrong.
    pub calm: bool,
    /// The two stores' tokens have nothing to do with each other.
    two_libraries: bool,
    names: &'static [&'static str],
    pub limits: Mutex<Limits>,
    began: Instant,
    notes: Mutex<Notes>,
    report: Mutex<Report>,
    /// Signals the first broken promise.
    pub objection: Notify,
}

/// A token's store and number.
fn parts(token: Token) -> (usize, u64) {
    ((token.get() >> 56) as usize, token.get() & ((1 << 56) - 1))
}

/// Whether two grants are one hold that an owner entered again.
fn is_reentry(one: (Caller, Token), other: (Caller, Token)) -> bool {
    one.0.owned && other.0.owned && one.0.client == other.0.client && one.1 == other.1
}

impl Judge {
    pub fn new(plan: &Plan, traced: bool) -> Arc<Self> {
        Arc::new(Self {
            stores: [(); 2].map(|()| Arc::new(Store::new())),
            calm: plan.weather.faults == 0,
            two_libraries: plan.event == Event::OtherLibrary,
            names: plan.names,
            limits: Mutex::default(),
            began: Instant::now(),
            notes: Mutex::default(),
            report: Mutex::new(Report { trace: traced.then(String::new), ..Report::default() }),
            objection: Notify::new(),
        })
    }

    pub fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().unwrap()
    }

    pub fn note(&self, step: Arguments<'_>) {
        if let Some(trace) = &mut self.report().trace {
            writeln!(trace, "{:>8.3} {step}", self.began.elapsed().as_secs_f64()).unwrap();
        }
    }

    pub fn count(&self, what: &'static str) {
        *self.report().counts.entry(what).or_default() += 1;
    }

    pub fn require(&self, promise: Promise, kept: bool, complaint: Arguments<'_>) {
        if !kept {
            self.note(format_args!("BROKEN {promise:?}: {complaint}"));
            self.report().broken.get_or_insert_with(|| (promise, complaint.to_string()));
            self.objection.notify_one();
        }
    }

    pub fn evicted(&self, number: u64) {
        self.note(format_args!("claim {number} is evicted"));
        self.notes.lock().unwrap().evicted.insert(number, Instant::now());
    }

    pub fn lost_data(&self, how: &str) {
        self.note(format_args!("the store is {how}"));
        self.count("losses of data");
        self.notes.lock().unwrap().lost_data = Some(Instant::now());
    }

    pub fn waits(&self, call: Waiting) {
        self.notes.lock().unwrap().waiting.push(call);
    }

    /// Ends what [`waits`](Self::waits) began, if it did.
    pub fn answered(&self, caller: Caller, granted: bool) {
        let waiting = &mut self.notes.lock().unwrap().waiting;
        let Some(place) = waiting.iter().position(|call| call.caller == caller) else { return };
        let own = waiting.remove(place);
        let passed = waiting[..place].iter().find(|earlier| {
            (earlier.caller.client, earlier.name) == (caller.client, own.name)
                && [earlier.mode, own.mode].contains(&Mode::Exclusive)
                && earlier.until > Instant::now()
        });
        if let Some(Waiting { caller: passed, .. }) = passed {
            self.require(Promise::Order, !granted, format_args!("{caller:?} was served before {passed:?}"));
        }
    }

    pub fn granted(&self, caller: Caller, granted: &Arc<MultiGuard>) {
        let mut notes = self.notes.lock().unwrap();
        notes.holders.push(Holder { caller, guard: Arc::downgrade(granted), was_lost: false });
        for guard in granted.guards() {
            let (name, token, mode) = (guard.name(), guard.token(), guard.mode());
            self.note(format_args!("{caller:?} holds {name} as {mode} with {:?}", parts(token)));
            self.require(Promise::LossComesFirst, guard.is_held(), format_args!("{name} was granted lost"));
            if !notes.evicted.contains_key(&parts(token).1) {
                self.check_exclusion(&notes, name);
                if !notes.may_have_lost_leases() {
                    self.check_turn(caller, guard);
                }
                self.check_fencing(&notes, caller, guard);
                notes.grants.push((name.into(), token, mode, caller));
            }
        }
        drop(notes);
        self.audit();
    }

    fn check_exclusion(&self, notes: &Notes, name: &str) {
        let mut inside: Vec<(Caller, Token, Mode)> = Vec::new();
        for Holder { caller, guard, .. } in &notes.holders {
            for guard in guard.upgrade().iter().flat_map(|all| all.guards()) {
                let token = guard.token();
                let counts = guard.name() == name
                    && guard.is_held()
                    && !notes.evicted.contains_key(&parts(token).1)
                    && !inside.iter().any(|other| is_reentry((other.0, other.1), (*caller, token)));
                inside.extend(counts.then(|| (*caller, token, guard.mode())));
            }
        }
        let tolerated = inside.iter().all(|(.., mode)| match *mode {
            Mode::Shared => true,
            Mode::Permits(count) => inside.len() <= count as usize,
            _ => inside.len() == 1,
        });
        self.require(Promise::Exclusion, tolerated, format_args!("{name} is held by {inside:?}"));
    }

    fn check_fencing(&self, notes: &Notes, caller: Caller, guard: &Guard) {
        let (name, token) = (guard.name(), guard.token());
        for (_, earlier, mode, other) in notes.grants.iter().filter(|grant| grant.0 == name) {
            let rises = token > *earlier
                || self.two_libraries && parts(token).0 != parts(*earlier).0
                || ![*mode, guard.mode()].contains(&Mode::Exclusive)
                || is_reentry((caller, token), (*other, *earlier));
            self.require(Promise::Fencing, rises, format_args!("{name} has token {token} after {earlier}"));
        }
    }

    /// No claim is granted past another client's earlier one. Its own client's may be on their way out.
    fn check_turn(&self, caller: Caller, guard: &Guard) {
        let (store, number) = parts(guard.token());
        let mut table = self.stores[store].table();
        let queue = table.queue(guard.name());
        let Some(own) = queue.iter().find(|row| row.number == number) else { return };
        let sequence = own.claim.sequence;
        let ahead = queue.iter().filter(|row| row.claim.sequence < sequence && row.client != caller.client);
        let limits: Vec<_> = ahead.chain([own]).map(|row| row.claim.limit).collect();
        let in_turn = granted_count(limits.iter().copied()) == limits.len();
        if guard.mode() == Mode::Exclusive && queue[0].claim.sequence < sequence {
            self.count("hand-overs");
        }
        self.require(Promise::Order, in_turn, format_args!("claim {number} was granted out of turn"));
    }

    /// Holds the stores' claims against the guards and calls that they are for.
    pub fn audit(&self) {
        self.audit_guards();
        for store in &self.stores {
            if let Some(overrun) = self.limits.lock().unwrap().overrun(&mut store.table(), self.names) {
                self.require(Promise::Limits, false, format_args!("{overrun}"));
            }
        }
    }

    /// A store keeps each claim for longer than its guard counts on.
    fn audit_guards(&self) {
        let notes = &mut *self.notes.lock().unwrap();
        let may_have_lost_leases = notes.may_have_lost_leases();
        let Notes { holders, evicted, .. } = notes;
        holders.retain(|holder| holder.guard.strong_count() > 0);
        for Holder { guard, was_lost, .. } in holders {
            let Some(all) = guard.upgrade() else { continue };
            let lost = !all.is_held();
            self.require(Promise::LossComesFirst, lost >= *was_lost, format_args!("a lost guard is held"));
            *was_lost = lost;
            for guard in all.guards().iter().filter(|guard| guard.is_held()) {
                let ((store, number), until) = (parts(guard.token()), Instant::now() + guard.valid_for());
                let kept = match evicted.get(&number) {
                    Some(at) => !self.calm || at.elapsed() <= TTL / 3,
                    None => {
                        let mut table = self.stores[store].table();
                        let row = table.queue(guard.name()).iter().find(|row| row.number == number);
                        row.is_some_and(|row| row.expires >= until)
                    }
                };
                let complaint = format_args!("a guard outlasts claim {number}");
                self.require(Promise::LossComesFirst, kept || may_have_lost_leases, complaint);
            }
        }
    }
}
