//! A call on the client's thread. Its task takes the locks one after another and keeps every limit, whether or not
//! anyone polls, and answers once.

use std::future::pending;
use std::hash::BuildHasher;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};
use std::time::Duration;

use futures_util::future::select;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::due::if_due;
use super::guard::{Guard, first_loss};
use super::hold::{Hold, HoldLimits};
use super::holdings::Holdings;
use super::terms::Terms;
use crate::claim::Limit;
use crate::ledger::Role;
use crate::name::Names;
use crate::route::{Route, Routes};
use crate::runtime::{Moment, Runtime};
use crate::store::{Deferral, Store, StoreCall, Taker, Turn, WaitLimit};
use crate::{Error, Result};

/// The least time that a caller has to collect a grant, however near its wait limit that came.
const TIME_TO_COLLECT: Duration = Duration::from_millis(250);

/// A store's own verdict at the deadline names the cause, so it gets this long to come first.
const DEADLINE_GRACE: Duration = Duration::from_millis(3);

pub(super) type Guards = SmallVec<[Guard; 1]>;

/// A call's guards. Either the caller takes them out, or the client's thread does at the wait limit.
pub(super) type GuardSlot = Arc<Mutex<Option<Guards>>>;

type Reply = oneshot::Sender<Result<GuardSlot>>;

/// Who called: a tokio task, or else a thread.
#[derive(Hash)]
pub(super) enum Caller {
    Task(tokio::task::Id),
    Thread(ThreadId),
}

impl Caller {
    pub(super) fn current() -> Self {
        tokio::task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }

    fn as_taker_of(&self, name: &str) -> Taker {
        let hash = foldhash::fast::FixedState::default().hash_one((name, self));
        Taker::new(hash).unwrap_or(Taker::MIN)
    }
}

/// A request that is being carried out. It has no [`Client`], so that the last of those is dropped by the application.
pub(super) struct LockCall {
    pub(super) names: Names,
    pub(super) terms: Terms,
    pub(super) owner: Option<Arc<Holdings<Hold>>>,
    pub(super) limit: Limit,
    pub(super) wait: WaitLimit,
    pub(super) began: Moment,
    pub(super) deadline: Option<Moment>,
    pub(super) caller: Caller,
    /// It needed a turn while those were short.
    pub(super) was_deferred: AtomicBool,
    pub(super) routes: Arc<Routes>,
    pub(super) runtime: Runtime,
}

impl LockCall {
    /// Runs on the client's thread when the posted call arrives. The call begins at once, unless it must wait for a turn.
    pub(super) fn arrive(self: Arc<Self>, reply: Reply, cancelled: oneshot::Receiver<()>) {
        // An earlier call for the name that waits in a backlog begins now, so that it stays ahead of this one.
        let follows_one = self.first_lock().is_some_and(|(name, route)| route.store.begin_deferred(name));
        let Some((store, deferral)) = self.deferral().filter(|_| !follows_one) else {
            return self.begin(None, reply, cancelled);
        };
        self.was_deferred.store(deferral.permits.was_full_since(self.began), Relaxed);
        if let Some(turn) = store.free_turn(&deferral) {
            return self.begin(Some(turn), reply, cancelled);
        }
        let resume = move |turn| match turn {
            Ok(turn) => self.begin(turn, reply, cancelled),
            Err(error) => drop(reply.send(Err(error))),
        };
        store.defer(deferral, Box::new(resume));
    }

    /// How the call is to wait for a turn, and in which store's backlog, if it needs one. Only calls with a wait limit
    /// do, as it is their giving up and asking again that costs so much.
    fn deferral(&self) -> Option<(Arc<Store>, Deferral)> {
        let deadline = self.wait.deadline()?;
        let (name, route) = self.first_lock()?;
        let permits = route.turns_for(name, self.began)?.clone();
        // A warning needs the call's task, and a lock that is re-entered needs no request.
        let is_warned = route.store.policy.warn_after_wait.is_some_and(|after| self.began + after < deadline);
        if is_warned || self.owner.as_ref().is_some_and(|holdings| holdings.has(name)) {
            return None;
        }
        let requests = route.requests(self.names.len());
        let deferral = Deferral { name: name.clone(), began: self.began, deadline, requests, permits };
        Some((route.store.clone(), deferral))
    }

    /// Spawns the call's task. It has a `turn` only if it needed one.
    fn begin(self: Arc<Self>, turn: Option<Turn>, reply: Reply, cancelled: oneshot::Receiver<()>) {
        self.runtime.clone().spawn(async move {
            // The caller may be gone while the message that cancels its call is still queued.
            let is_wanted = !reply.is_closed();
            if let Some(turn) = turn {
                match self.first_lock().filter(|_| is_wanted) {
                    Some((name, route)) => route.use_turn(turn, name),
                    None => turn.pass_on(),
                }
            }
            if is_wanted {
                select(cancelled, pin!(self.run(reply))).await;
            }
        });
    }

    /// The call's task. It is cancelled when the caller has its answer, or gives up.
    async fn run(&self, reply: Reply) {
        let result = tokio::select! {
            biased;
            result = self.take_all() => result,
            () = self.runtime.sleep_until(self.deadline.map(|deadline| deadline + DEADLINE_GRACE)) => {
                Err(self.about_first_lock(Error::unavailable("no answer before the deadline")))
            }
        };
        let collect_by = result.as_ref().ok().and_then(|guards| self.collect_by(guards));
        let answer = result.map(|guards| Arc::new(Mutex::new(Some(guards))));
        // Weak, so that guards which the caller drops unseen are released there and then.
        let uncollected = answer.as_ref().map(Arc::downgrade).unwrap_or_default();
        let _ = reply.send(answer);
        if collect_by.is_some() {
            self.runtime.sleep_until(collect_by).await;
            let guards = uncollected.upgrade().and_then(|answer| answer.lock().take());
            drop(guards);
        }
    }

    /// When a grant that the caller has not collected is given up. Without a wait limit it is kept, as a guard would be.
    fn collect_by(&self, guards: &Guards) -> Option<Moment> {
        let limit = match self.wait {
            WaitLimit::Try => self.began + guards.first()?.0.route.store.policy.request_timeout,
            WaitLimit::Until(limit) => limit,
            WaitLimit::Unlimited => return None,
        };
        Some(limit.max(self.runtime.now() + TIME_TO_COLLECT))
    }

    async fn take_all(&self) -> Result<Guards> {
        let mut guards = Guards::with_capacity(self.names.len());
        while let Some(name) = self.names.get(guards.len()) {
            let taken = tokio::select! {
                biased;
                taken = self.take_one(name, self.names.len() - guards.len()) => {
                    Some(taken.map_err(|error| error.of_lock(name))?)
                }
                _ = first_loss(&guards) => None,
            };
            match taken.filter(|_| guards.iter().all(Guard::is_held)) {
                Some(guard) => guards.push(guard),
                // Taking the lost lock again while holding later ones would break the order.
                None => guards.clear(),
            }
        }
        for guard in &guards {
            guard.0.start_limits();
            if let Some(limit) = self.terms.must_progress {
                guard.limit_hold(limit);
            }
        }
        Ok(guards)
    }

    /// Takes a lock, or re-enters it if the call's owner has it.
    async fn take_one(&self, name: &Arc<str>, names_left: usize) -> Result<Guard> {
        match &self.owner {
            Some(holdings) => Box::pin(self.take_as_owner(holdings, name, names_left)).await,
            None => self.take_new(name, names_left).await.map(Guard),
        }
    }

    async fn take_as_owner(
        &self,
        holdings: &Holdings<Hold>,
        name: &Arc<str>,
        names_left: usize,
    ) -> Result<Guard> {
        let mut new = pin!(self.take_new(name, names_left));
        let hold = loop {
            // Another task of the owner may be granted the lock while this one waits behind it, or beside it.
            let gained = holdings.gained.notified();
            if let Some(hold) = holdings.find(name) {
                break hold;
            }
            tokio::select! {
                biased;
                hold = &mut new => {
                    let own = hold?;
                    let Some(other) = holdings.find_or_keep(name, &own) else { return Ok(Guard(own)) };
                    break other;
                }
                () = gained => {}
            }
        };
        if let Some(loss) = hold.loss() {
            return Err(hold.error(loss));
        }
        self.terms.check_reentry(name, hold.mode)?;
        Ok(Guard(hold))
    }

    async fn take_new(&self, name: &Arc<str>, names_left: usize) -> Result<Arc<Hold>> {
        let route = self.routes.of(name)?;
        let call = StoreCall {
            name: name.clone(),
            scope: route.scope.clone(),
            role: Role::Resident(route.generation),
            limit: self.limit,
            wait: self.wait,
            began: self.began,
            was_deferred: self.was_deferred.load(Relaxed),
            requests_left: route.requests(names_left),
            label: self.terms.label.clone(),
            taker: self.caller.as_taker_of(name),
            metrics: route.metrics.clone(),
        };
        let mut grant = tokio::select! {
            biased;
            grant = route.grant(call, self.deadline) => grant?,
            never = warn_of_long_wait(route, name) => never,
        };
        if let Some(period) = self.terms.period {
            grant = Box::pin(if_due(grant, period, self.wait, self.began)).await?;
        }
        let limits = HoldLimits {
            most: self.terms.max_hold_on(route),
            least: self.terms.min_hold,
            deadline: self.deadline,
        };
        let owner = self.owner.as_ref().map(Arc::downgrade);
        Hold::new(route, grant, self.terms.mode, limits, owner).map(Arc::new)
    }

    /// Names a lock and its store in an error that concerns the whole call.
    pub(super) fn about_first_lock(&self, error: Error) -> Error {
        match self.first_lock() {
            Some((name, route)) => error.of_lock(name).in_store(&route.store.name),
            None => error,
        }
    }

    fn first_lock(&self) -> Option<(&Arc<str>, &Route)> {
        let name = self.names.first()?;
        Some((name, self.routes.of(name).ok()?))
    }
}

async fn warn_of_long_wait<T>(route: &Route, name: &Arc<str>) -> T {
    if let Some(threshold) = route.store.policy.warn_after_wait {
        route.store.runtime.sleep(threshold).await;
        route.metrics.long_wait(name, threshold);
    }
    pending().await
}
