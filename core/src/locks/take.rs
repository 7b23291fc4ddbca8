//! Carries a request out. The caller's future checks the terms, starts a task on the client's thread, and waits for
//! its one answer. The task takes the locks one after another and keeps every limit, whether or not anyone polls.

use std::future::pending;
use std::hash::BuildHasher;
use std::pin::pin;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use futures_util::future::select;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::due::if_due;
use super::guard::{Guard, first_loss};
use super::hold::{Hold, Limits};
use super::holdings::Holdings;
use super::terms::Terms;
use crate::claim::Limit;
use crate::ledger::Role;
use crate::name::Names;
use crate::route::{Route, Routes};
use crate::runtime::{Moment, Runtime};
use crate::store::{Call, Deferred, Turn, WaitLimit};
use crate::{Client, Error, ErrorKind, Result};

/// How often in a row a call's locks may be lost before its future is polled for them.
const LOST_UNCOLLECTED: usize = 3;

/// The least time that a caller has to collect a grant, however near its wait limit that came.
const TIME_TO_COLLECT: Duration = Duration::from_millis(250);

/// A store's own verdict at the deadline names the cause, so it gets this long to come first.
const VERDICT: Duration = Duration::from_millis(3);

type Guards = SmallVec<[Guard; 1]>;

/// A call's guards. Either the caller takes them out, or the client's thread does at the wait limit.
type Granted = Arc<Mutex<Option<Guards>>>;

type Reply = oneshot::Sender<Result<Granted>>;

/// Takes the locks of `names`, which are sorted.
pub(super) async fn take(
    client: &Client,
    names: Names,
    terms: Terms,
    owner: Option<Arc<Holdings<Hold>>>,
) -> Result<Guards> {
    client.runtime().ensure_not_inherited()?;
    let limit = terms.check(client.routes(), &names)?;
    let runtime = client.runtime();
    let began = runtime.now();
    let deadline = terms.deadline.map(|at| began + at.saturating_duration_since(tokio::time::Instant::now()));
    let call = Arc::new(LockCall {
        wait: terms.wait_limit(began, deadline),
        routes: client.routes().clone(),
        runtime: runtime.clone(),
        caller: Caller::current(),
        names,
        terms,
        owner,
        limit,
        began,
        deadline,
    });
    let result = call.answer().await;
    // Here and not on the client's thread, which a recorder that blocks must not hold up.
    call.count(&result);
    for guard in result.iter().flatten() {
        guard.0.collect(client);
    }
    result
}

/// Who called: a tokio task, or else a thread.
#[derive(Hash)]
enum Caller {
    Task(tokio::task::Id),
    Thread(ThreadId),
}

impl Caller {
    fn current() -> Self {
        tokio::task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

/// A request that is being carried out. It has no [`Client`], so that the last of those is dropped by the application.
struct LockCall {
    names: Names,
    terms: Terms,
    owner: Option<Arc<Holdings<Hold>>>,
    limit: Limit,
    wait: WaitLimit,
    began: Moment,
    deadline: Option<Moment>,
    caller: Caller,
    routes: Arc<Routes>,
    runtime: Runtime,
}

impl LockCall {
    /// Starts the task and waits for it. It starts another if the locks were lost before the caller came for them,
    /// as after a freeze, since work would begin under a guard that was never held.
    async fn answer(self: &Arc<Self>) -> Result<Guards> {
        for _ in 0..LOST_UNCOLLECTED {
            let (reply, replied) = oneshot::channel();
            let (_cancel_on_drop, cancelled) = self.runtime.cancellation();
            let call = self.clone();
            self.runtime.post(move || call.arrive(reply, cancelled));
            let answer = replied.await.unwrap_or_else(|_| Err(self.about_first_lock(Error::closed())))?;
            let guards = answer.lock().take();
            match guards {
                Some(guards) if guards.iter().all(Guard::is_held) => return Ok(guards),
                Some(_) => {}
                None => break,
            }
            if self.wait.deadline().is_some_and(|limit| limit <= self.runtime.now()) {
                break;
            }
        }
        let message = "the lock was granted, but the call was not polled before its limits had passed";
        Err(self.about_first_lock(Error::new(ErrorKind::Overloaded, message)))
    }

    /// Names a lock and its store in an error that concerns the whole call.
    fn about_first_lock(&self, error: Error) -> Error {
        match self.first_lock() {
            Some((name, route)) => error.of_lock(name).in_store(&route.store.name),
            None => error,
        }
    }

    fn first_lock(&self) -> Option<(&Arc<str>, &Route)> {
        let name = self.names.first()?;
        Some((name, self.routes.of(name).ok()?))
    }

    /// The call's message, on the client's thread. The call begins at once, unless the client is overloaded.
    fn arrive(self: Arc<Self>, reply: Reply, cancelled: oneshot::Receiver<()>) {
        let Some((name, route)) = self.first_lock() else { return self.begin(None, reply, cancelled) };
        let backlog = route.backlog_for(name);
        let Some((store, deadline)) =
            backlog.and_then(|store| Some((store, self.deferral_limit(name, route)?)))
        else {
            return self.begin(None, reply, cancelled);
        };
        let store = store.clone();
        let name = name.clone();
        let began = self.began;
        let requests = route.requests(self.names.len());
        let resume = Box::new(move |turn| match turn {
            Ok(turn) => self.begin(turn, reply, cancelled),
            Err(error) => _ = reply.send(Err(self.about_first_lock(error))),
        });
        store.defer(&name, Deferred { began, deadline, requests, resume });
    }

    /// Until when the call may wait to begin. Without a wait limit it causes no churn, and so need not. One that must be
    /// warned of meanwhile needs its task, and one that re-enters a lock needs no turn.
    fn deferral_limit(&self, name: &str, route: &Route) -> Option<Moment> {
        let limit = self.wait.deadline()?;
        let warns = route.store.policy.warn_after_wait.is_some_and(|after| self.began + after < limit);
        let reenters = self.owner.as_ref().is_some_and(|holdings| holdings.find(name).is_some());
        (!warns && !reenters).then_some(limit)
    }

    fn begin(self: Arc<Self>, turn: Option<Turn>, reply: Reply, cancelled: oneshot::Receiver<()>) {
        self.runtime.clone().spawn(async move {
            if let Some(turn) = turn {
                turn.pass_on();
            }
            select(cancelled, pin!(self.run(reply))).await;
        });
    }

    /// The task on the client's thread. It is cancelled when the caller has its answer, or gives up.
    async fn run(&self, reply: Reply) {
        let result = tokio::select! {
            biased;
            result = self.take_all() => result,
            () = self.runtime.sleep_until(self.deadline.map(|deadline| deadline + VERDICT)) => {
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
            None => self.take_first(name, names_left).await.map(Guard),
        }
    }

    async fn take_as_owner(
        &self,
        holdings: &Holdings<Hold>,
        name: &Arc<str>,
        names_left: usize,
    ) -> Result<Guard> {
        let mut first = pin!(self.take_first(name, names_left));
        let hold = loop {
            // Another task of the owner may be granted the lock while this one waits behind it, or beside it.
            let gained = holdings.gained.notified();
            if let Some(hold) = holdings.find(name) {
                break hold;
            }
            tokio::select! {
                biased;
                hold = &mut first => {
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

    async fn take_first(&self, name: &Arc<str>, names_left: usize) -> Result<Arc<Hold>> {
        let route = self.routes.of(name)?;
        let call = Call {
            name: name.clone(),
            scope: route.scope.clone(),
            role: Role::Resident(route.generation),
            limit: self.limit,
            wait: self.wait,
            began: self.began,
            requests_left: route.requests(names_left),
            label: self.terms.label.clone(),
            taker: foldhash::fast::FixedState::default().hash_one((name, &self.caller)),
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
        let limits = Limits {
            most: self.terms.max_hold_on(route),
            least: self.terms.min_hold,
            deadline: self.deadline,
        };
        let owner = self.owner.as_ref().map(Arc::downgrade);
        Hold::new(route, grant, self.terms.mode, limits, owner).map(Arc::new)
    }

    /// Counts each lock that was granted, or the one that was not.
    fn count(&self, result: &Result<Guards>) {
        let waited = self.runtime.now() - self.began;
        match result {
            Ok(guards) => {
                for hold in guards.iter().map(|guard| &guard.0).filter(|hold| !hold.is_collected()) {
                    hold.route.metrics.granted(&hold.name, waited);
                }
            }
            Err(error) => {
                let name = error.lock().unwrap_or_default();
                if let Ok(route) = self.routes.of(name) {
                    route.metrics.refused(name, error, waited);
                }
            }
        }
    }
}

async fn warn_of_long_wait<T>(route: &Route, name: &Arc<str>) -> T {
    if let Some(threshold) = route.store.policy.warn_after_wait {
        route.store.runtime.sleep(threshold).await;
        route.metrics.long_wait(name, threshold);
    }
    pending().await
}
