//! Where one client's calls for one name line up, so that they reach the store in order and a few at a time.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::shrink;
use crate::Error;
use crate::backend::Moment;

/// How many ungranted claims a client keeps in the store per name. More than one, so that the next holder is
/// already queued at a release.
const WINDOW: usize = 8;

/// The gates in use, each with its number of passes.
#[derive(Default)]
pub(super) struct Gates(Mutex<HashMap<Arc<str>, InUse>>);

type InUse = (Arc<Gate>, usize);

impl Gates {
    pub(super) fn enter(self: &Arc<Self>, name: &Arc<str>) -> Pass {
        let mut gates = self.0.lock();
        let (gate, passes) = gates.entry(name.clone()).or_insert_with(|| (Arc::new(Gate::new()), 0));
        *passes += 1;
        Pass { gates: self.clone(), name: name.clone(), gate: gate.clone() }
    }
}

/// Keeps a name's gate in the table.
pub(super) struct Pass {
    gates: Arc<Gates>,
    name: Arc<str>,
    gate: Arc<Gate>,
}

impl Clone for Pass {
    fn clone(&self) -> Self {
        self.gates.enter(&self.name)
    }
}

impl Deref for Pass {
    type Target = Gate;

    fn deref(&self) -> &Gate {
        &self.gate
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut gates = self.gates.0.lock();
        if let Some((_, passes)) = gates.get_mut(&self.name) {
            *passes -= 1;
            if *passes == 0 {
                gates.remove(&self.name);
                shrink(&mut gates);
            }
        }
    }
}

pub(super) struct Gate {
    /// Held while a claim is being placed. It is handed on in call order.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Held from placing a claim until it is granted.
    pub(super) window: Semaphore,
    tally: Mutex<Tally>,
    changed: Notify,
}

#[derive(Default)]
struct Tally {
    /// Calls that the store has told to wait.
    queued: usize,
    /// Claims that the store has accepted.
    placed: u64,
    exits_begun: u64,
    exits_ended: u64,
    /// A place in the window is kept empty until the next release.
    parked: bool,
    /// When the last attempt of a call that gave up began, and its error.
    failure: Option<Box<(Moment, Error)>>,
}

impl Gate {
    fn new() -> Self {
        let turn = tokio::sync::Mutex::new(());
        Self { turn, window: Semaphore::new(WINDOW), tally: Mutex::default(), changed: Notify::new() }
    }

    /// Keeps a new holder's place in the window empty until a release. Otherwise the next claim would be sent
    /// just ahead of a quick release, and hold it up. At most one place is kept, so lost guards block nobody.
    pub(super) fn park(&self, place: SemaphorePermit<'_>) {
        if !std::mem::replace(&mut self.tally.lock().parked, true) {
            place.forget();
        }
    }

    pub(super) fn placed(&self) -> u64 {
        self.tally.lock().placed
    }

    pub(super) fn note_placed(&self) {
        self.tally.lock().placed += 1;
    }

    /// Whether the store has told one of this client's calls to wait, and it still does.
    pub(super) fn is_crowded(&self) -> bool {
        self.tally.lock().queued > 0
    }

    pub(super) fn note_queued(&self) -> Queued<'_> {
        self.tally.lock().queued += 1;
        self.changed.notify_waiters();
        Queued(self)
    }

    pub(super) async fn crowded(&self) {
        self.until(|tally| tally.queued > 0).await;
    }

    pub(super) fn note_failure(&self, attempt_began: Moment, error: &Error) {
        self.tally.lock().failure = Some(Box::new((attempt_began, error.clone())));
    }

    /// The error of an attempt made on behalf of all who were in line by then. Without it, each would spend its
    /// own retries in turn.
    pub(super) fn failure_since(&self, joined: Moment) -> Option<Error> {
        let tally = self.tally.lock();
        tally.failure.as_deref().filter(|(began, _)| joined < *began).map(|(_, error)| error.clone())
    }

    /// Resolves once the releases that have begun by now have had their first attempt.
    pub(super) async fn earlier_exits(&self) {
        let begun = self.tally.lock().exits_begun;
        self.until(|tally| tally.exits_ended >= begun).await;
    }

    async fn until(&self, wanted: impl Fn(&Tally) -> bool) {
        loop {
            let changed = self.changed.notified();
            if wanted(&self.tally.lock()) {
                return;
            }
            changed.await;
        }
    }
}

/// A call that the store has told to wait.
pub(super) struct Queued<'a>(&'a Gate);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.tally.lock().queued -= 1;
    }
}

/// A claim on its way out of the store.
pub(super) struct Exit(Pass);

impl Exit {
    pub(super) fn begin(pass: Pass) -> Self {
        let mut tally = pass.tally.lock();
        tally.exits_begun += 1;
        let parked = std::mem::take(&mut tally.parked);
        drop(tally);
        pass.window.add_permits(parked.into());
        Self(pass)
    }
}

impl Drop for Exit {
    fn drop(&mut self) {
        self.0.tally.lock().exits_ended += 1;
        self.0.changed.notify_waiters();
    }
}
