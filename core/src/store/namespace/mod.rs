//! The client's copy of the namespace's record, which every acquire checks against the store's, and the pause that
//! follows a loss of data.
//!
//! The copy is *trusted* until an acquire finds it stale, the backend has a doubt, or a claim vanishes. Nothing is
//! granted then until it has been loaded again, which is where signs of a loss are looked for and become a pause.

mod known;
mod load;
mod reads;

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
pub(super) use known::Admitted;
pub(crate) use known::Known;
use known::Pause;
use parking_lot::Mutex;
use reads::Reads;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::dispatcher::{Dispatcher, Topic};
use crate::backend::{AfterDataLoss, DataLoss, LockBackend, Record};
use crate::claim::{Claim, Vanished};
use crate::ledger::{Admission, Date, Ledger, Role, Scope};
use crate::runtime::Moment;
use crate::{Error, Result, telemetry};

/// How often in a row a call may find that the record has changed under it.
pub(super) const MOST_RECORD_CHANGES: u32 = 16;

/// How often the record is read during a pause, to learn whether an operator has ended it.
const PAUSE_POLL: Duration = Duration::from_millis(500);

pub(super) fn keeps_changing() -> Error {
    Error::unavailable("the namespace's record keeps changing")
}

/// A load that all who need the record share.
type Load = Shared<BoxFuture<'static, Result<Arc<Known>>>>;

pub(crate) struct Namespace {
    dispatcher: Arc<Dispatcher>,
    reads: Arc<Reads>,
    state: Mutex<State>,
    /// The client's claims that the store has lost, until a load has taken note of them.
    vanished: watch::Sender<Vec<Vanished>>,
    pause_ended: Notify,
    used: CancellationToken,
}

#[derive(Default)]
struct State {
    /// The latest copy. It is kept when it is no longer trusted, to be compared with the next.
    known: Option<Arc<Known>>,
    /// When the store was last seen to have it.
    last_seen: Option<Moment>,
    is_stale: bool,
    loading: Option<Load>,
    /// The longest TTL of this client's claims, once it has asked for one.
    ttl: Option<Duration>,
    /// What the backend has reported, and when, until that is in the record.
    losses: Vec<(DataLoss, Moment)>,
    /// The least that a token may be, which is about the time of the client's first claim.
    token_floor: Option<u64>,
    is_watching_pause: bool,
}

impl Namespace {
    pub(super) fn new(dispatcher: Arc<Dispatcher>) -> Self {
        Self {
            dispatcher,
            reads: Arc::default(),
            state: Mutex::default(),
            vanished: watch::Sender::default(),
            pause_ended: Notify::new(),
            used: CancellationToken::new(),
        }
    }

    /// Where a claim reports that it has vanished. Another library's store has no record to put that in.
    pub(super) fn vanished(&self) -> watch::Sender<Vec<Vanished>> {
        if self.dispatcher.is_foreign { watch::Sender::default() } else { self.vanished.clone() }
    }

    pub(super) fn has_vanished_claims(&self) -> bool {
        !self.vanished.borrow().is_empty()
    }

    /// The copy, if there is one. It may be out of date.
    pub(crate) fn cached(&self) -> Option<Arc<Known>> {
        self.state.lock().known.clone()
    }

    /// Resolves once this client has asked for a lock here.
    pub(crate) fn first_use(&self) -> impl Future<Output = ()> + use<> {
        self.used.clone().cancelled_owned()
    }

    /// The copy, if it is trusted and has noted a TTL of at least `ttl`.
    fn trusted(&self, ttl: Option<Duration>) -> Option<Arc<Known>> {
        let mut state = self.state.lock();
        if ttl > state.ttl {
            state.ttl = ttl;
            self.used.cancel();
        }
        let known = state.known.as_ref().filter(|known| {
            !state.is_stale
                && known.doubts == self.dispatcher.policy.signals.doubts()
                && known.ttl >= state.ttl
        });
        known.filter(|_| state.losses.is_empty() && !self.has_vanished_claims()).cloned()
    }

    /// A copy that is trusted, after as many loads as that takes.
    async fn trust(self: &Arc<Self>, ttl: Option<Duration>) -> Result<Arc<Known>> {
        for _ in 0..MOST_RECORD_CHANGES {
            if let Some(known) = self.trusted(ttl) {
                return Ok(known);
            }
            self.shared_load().await?;
        }
        Err(keeps_changing())
    }

    fn shared_load(self: &Arc<Self>) -> Load {
        let start = || {
            let namespace = self.clone();
            let load = async move {
                let loaded = Box::pin(namespace.load()).await;
                namespace.end_load(loaded.as_ref().ok());
                loaded
            };
            self.dispatcher.runtime.detach(load).boxed().shared()
        };
        self.state.lock().loading.get_or_insert_with(start).clone()
    }

    fn end_load(self: &Arc<Self>, known: Option<&Arc<Known>>) {
        let mut state = self.state.lock();
        state.loading = None;
        let Some(known) = known else { return };
        state.known = Some(known.clone());
        state.last_seen = Some(known.clock.1);
        state.is_stale = false;
        let new_pause = self.pause_of(&state).filter(|_| !state.is_watching_pause);
        state.is_watching_pause |= new_pause.is_some();
        drop(state);
        self.dispatcher.policy.signals.set_longest_ttl(known.longest_ttl);
        if let Some(error) = new_pause {
            let store = self.dispatcher.name.clone();
            self.dispatcher.runtime.report(move || telemetry::pause_switched(&store, Some(&error)));
            self.dispatcher.runtime.spawn(watch_pause(Arc::downgrade(self)));
        }
    }

    /// Has the record loaded again, unless that has happened since the claim was admitted.
    pub(super) fn distrust(&self, admitted: &Admitted) {
        admitted.known.iter().for_each(|known| self.mark_stale(known));
    }

    fn mark_stale(&self, known: &Arc<Known>) {
        let mut state = self.state.lock();
        state.is_stale |= state.known.as_ref().is_some_and(|latest| Arc::ptr_eq(latest, known));
    }

    /// Drops the copy, so that the record's absence is no sign of a loss.
    pub(crate) fn forget(&self) {
        let mut state = self.state.lock();
        state.known = None;
        state.token_floor = None;
    }

    /// Finds a record that admits a claim on the name, and the generation of its token.
    pub(super) async fn admit(self: &Arc<Self>, name: &str, scope: &Scope, role: &Role) -> Result<Admitted> {
        if self.dispatcher.is_foreign {
            return Ok(Admitted::without_record());
        }
        for round in 0..MOST_RECORD_CHANGES {
            let known = self.trust(Some(self.dispatcher.policy.ttl)).await?;
            match known.ledger.admit(name, scope, role) {
                Ok(Admission::Admitted(generation)) => return Ok(Admitted::new(known, generation)),
                Ok(Admission::Record(entry)) => {
                    let write = self.clone().write(Some(known.record.version), known.ledger.with(entry));
                    self.dispatcher.runtime.detach(write).await?;
                }
                // The store is not asked about a refused claim, so only a new read shows that the cause is gone.
                Err(_) if round == 0 => {}
                Err(refusal) => return Err(refusal),
            }
            self.mark_stale(&known);
        }
        Err(keeps_changing())
    }

    /// Whether work may begin under a claim that is granted: the record is trusted, has noted the claim's TTL, and
    /// has no pause.
    pub(super) async fn may_grant(self: &Arc<Self>, claim: &Claim) -> Result<bool> {
        if self.dispatcher.is_foreign {
            return Ok(true);
        }
        let ttl = claim.life().lease().map(|lease| lease.ttl);
        if self.trusted(ttl).is_none() {
            Box::pin(self.dispatcher.retry(true, || self.trust(ttl))).await?;
        }
        Ok(self.pause().is_none())
    }

    /// The error of a call that a pause keeps from its lock, if there is one.
    pub(super) fn pause(&self) -> Option<Error> {
        self.pause_of(&self.state.lock())
    }

    fn pause_of(&self, state: &State) -> Option<Error> {
        let Pause { cause, end } = state.known.as_ref()?.pause.as_ref()?;
        let left = *end - self.dispatcher.runtime.now();
        let waits = self.dispatcher.policy.after_data_loss == AfterDataLoss::Wait;
        (waits && !left.is_zero()).then(|| Error::paused(cause, left))
    }

    pub(super) async fn pause_ended(&self) {
        loop {
            let ended = self.pause_ended.notified();
            if self.pause().is_none() {
                return;
            }
            ended.await;
        }
    }

    /// Reads the record, and loads it again if it has changed or has to be brought up to date.
    pub(crate) async fn refresh(self: &Arc<Self>) -> Result<Arc<Known>> {
        if let Some(known) = self.trusted(None) {
            let asked = self.dispatcher.runtime.now();
            let is_unchanged = self.shared_read().await?.as_ref() == Some(&*known.record);
            if is_unchanged {
                self.state.lock().last_seen = Some(asked);
            }
            if !is_unchanged || known.needs_upkeep(self.dispatcher.runtime.now()) {
                self.mark_stale(&known);
            }
        }
        self.trust(None).await
    }

    /// Writes the signs of a loss that only this client knows of. A client that closed with them, as one does whose
    /// last release finds its claim gone, would let newcomers in beside the other holders.
    pub(crate) async fn record_losses(self: &Arc<Self>) {
        let has_losses = !self.state.lock().losses.is_empty();
        if has_losses || self.has_vanished_claims() {
            // If it fails, the pause begins when another holder renews.
            let _ = self.trust(None).await;
        }
    }

    /// Has `change` made in the record, unless it changes nothing. Returns whether it did.
    pub(crate) async fn update(self: &Arc<Self>, change: impl Fn(&mut Ledger, &Known, Date)) -> Result<bool> {
        let mut has_written = false;
        for _ in 0..MOST_RECORD_CHANGES {
            let known = self.dispatcher.retry(false, || self.refresh()).await?;
            let now = known.date(self.dispatcher.runtime.now());
            let mut ledger = known.ledger.clone();
            change(&mut ledger, &known, now);
            if ledger == known.ledger {
                return Ok(has_written);
            }
            ledger.history.tidy(now);
            // A write that was repeated says `false` although it went through, so the next read has the last word.
            self.write_ledger(Some(known.record.version), &ledger).await?;
            has_written = true;
        }
        Err(keeps_changing().in_store(&self.dispatcher.name))
    }

    fn shared_read(&self) -> impl Future<Output = Result<Option<Record>>> + use<> {
        let dispatcher = self.dispatcher.clone();
        let read = async move { dispatcher.send(dispatcher.backend()?.read_record()).await };
        self.reads.join(&self.dispatcher.runtime, read)
    }

    /// Reads the record as it is now. Creates nothing.
    pub(super) async fn read_record(&self) -> Result<Option<Record>> {
        self.dispatcher.retry(false, || self.shared_read()).await
    }

    /// The same, as a version and a ledger.
    pub(crate) async fn read_ledger(&self) -> Result<(Option<u64>, Ledger)> {
        let Some(record) = self.read_record().await? else { return Ok((None, Ledger::default())) };
        let ledger = Ledger::parse(&record.text).map_err(|error| error.in_store(&self.dispatcher.name))?;
        Ok((Some(record.version), ledger))
    }

    /// Replaces the record if it still has this version. After `false`, read it again.
    pub(crate) async fn write_ledger(
        self: &Arc<Self>,
        version: Option<u64>,
        ledger: &Ledger,
    ) -> Result<bool> {
        if version.is_none() {
            // Only a load makes a record, since it may be taking the place of one that was lost.
            return self.dispatcher.retry(false, || self.refresh()).await.map(|_| false);
        }
        let text: Arc<str> = ledger.text()?.into();
        let write = |backend: Arc<dyn LockBackend>| {
            let text = text.clone();
            async move { backend.write_record(version, &text).await }
        };
        self.dispatcher.request(Topic::Store, write).await
    }

    /// One attempt at that, without a permit: the acquires that wait for it may have them all.
    async fn write(self: Arc<Self>, version: Option<u64>, ledger: Ledger) -> Result<bool> {
        self.dispatcher.send(self.dispatcher.backend()?.write_record(version, &ledger.text()?)).await
    }
}

/// Reads the record until the pause is over, and then lets the waiting calls go on.
async fn watch_pause(namespace: Weak<Namespace>) {
    while let Some(namespace) = namespace.upgrade() {
        let runtime = namespace.dispatcher.runtime.clone();
        let left = {
            let mut state = namespace.state.lock();
            let pause = namespace.pause_of(&state);
            state.is_watching_pause = pause.is_some();
            pause.and_then(|error| error.paused_for())
        };
        let Some(left) = left else {
            namespace.pause_ended.notify_waiters();
            let store = namespace.dispatcher.name.clone();
            return runtime.report(move || telemetry::pause_switched(&store, None));
        };
        let poll = runtime.sleep(left.min(PAUSE_POLL));
        runtime.within(left, namespace.refresh().map(drop)).await;
        let has_ended = namespace.pause().is_none();
        drop(namespace);
        if !has_ended {
            poll.await;
        }
    }
}
