//! Carries a request out: checks its terms, and takes its locks one after another.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;

use super::guard::{Guard, first_loss};
use super::hold::{Hold, Limits};
use super::holdings::Holdings;
use super::once::if_due;
use crate::claim::Limit;
use crate::client::{Ask, Pass, Patience};
use crate::ledger::Role;
use crate::route::Route;
use crate::runtime::Moment;
use crate::{Client, Error, ErrorKind, MAX_LABEL_BYTES, Mode, Result};

const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 24 * 60 * 60);

pub(super) struct Terms {
    pub(super) client: Client,
    pub(super) owner: Option<Arc<Holdings<Hold>>>,
    pub(super) wait: Option<Duration>,
    pub(super) max_hold: Option<Duration>,
    pub(super) min_hold: Option<Duration>,
    pub(super) period: Option<Duration>,
    pub(super) mode: Mode,
    pub(super) label: Option<Arc<str>>,
    pub(super) require_cp: bool,
}

/// A request that is being carried out.
#[derive(Clone, Copy)]
struct Progress<'a> {
    limit: Limit,
    patience: Patience,
    began: Moment,
    /// With the one that is being taken.
    names_left: usize,
    pass: &'a OnceLock<Arc<Pass>>,
}

impl Terms {
    pub(super) fn new(client: &Client) -> Self {
        let (owner, wait, max_hold, min_hold, period, mode, label, require_cp) = Default::default();
        Self { client: client.clone(), owner, wait, max_hold, min_hold, period, mode, label, require_cp }
    }

    pub(super) async fn take(&self, names: &[Arc<str>]) -> Result<SmallVec<[Guard; 1]>> {
        let limit = self.check()?;
        for name in names {
            self.check_route(name, limit).map_err(|error| error.of_lock(name))?;
        }
        let began = self.client.runtime().now();
        let patience = match self.wait {
            None => Patience::Endless,
            Some(Duration::ZERO) => Patience::None,
            Some(wait) => Patience::Until(began + wait),
        };
        let (mut guards, pass) = (SmallVec::with_capacity(names.len()), OnceLock::new());
        while let Some(name) = names.get(guards.len()) {
            let progress =
                Progress { limit, patience, began, names_left: names.len() - guards.len(), pass: &pass };
            let taken = tokio::select! {
                biased;
                taken = self.take_one(name, progress) => Some(taken.map_err(|error| error.of_lock(name))?),
                _ = first_loss(&guards) => None,
            };
            match taken.filter(|_| guards.iter().all(Guard::is_held)) {
                Some(guard) => guards.push(guard),
                // Taking the lost lock again while holding later ones would break the order.
                None => guards.clear(),
            }
        }
        guards.iter().for_each(|guard| guard.0.arm());
        Ok(guards)
    }

    /// Refuses a bad request before any of its locks is taken.
    fn check(&self) -> Result<Limit> {
        let limit = self.mode.limit()?;
        if let Some(bytes) =
            self.label.as_ref().map(|label| label.len()).filter(|&bytes| bytes > MAX_LABEL_BYTES)
        {
            return Err(Error::invalid(format_args!(
                "a label is at most {MAX_LABEL_BYTES} bytes, not {bytes}"
            )));
        }
        if self.max_hold == Some(Duration::ZERO) {
            return Err(Error::invalid("max_hold must be above zero"));
        }
        if self
            .period
            .is_some_and(|period| period.is_zero() || period > LONGEST_PERIOD || limit != Limit::EXCLUSIVE)
        {
            return Err(Error::invalid(
                "once per period needs an exclusive lock, and a period from 1 ms to 366 days",
            ));
        }
        Ok(limit)
    }

    /// Refuses terms that a name's stores do not offer.
    fn check_route(&self, name: &str, limit: Limit) -> Result<()> {
        let route = self.client.routes().of(name)?;
        self.period.iter().try_for_each(|_| route.own_stores().try_for_each(|store| store.ensure_marks()))?;
        if let Some(other) = &route.also {
            let cause = format_args!("lock {name:?} is shared with another library, so it is exclusive only");
            let refusal = (limit != Limit::EXCLUSIVE).then(|| Error::new(ErrorKind::Unsupported, cause));
            refusal
                .map_or_else(|| other.backend.check_name(name), Err)
                .map_err(|error| error.in_store(&other.name))?;
        }
        let max_hold = self.max_hold.into_iter().chain(route.max_hold).min();
        if let Some((least, most)) = self.min_hold.zip(max_hold).filter(|(least, most)| least > most) {
            let message = format_args!("the minimum hold of {least:?} is above the max_hold of {most:?}");
            return Err(Error::invalid(message));
        }
        for store in route.stores() {
            let offered = store.guarantees;
            let lack = match limit {
                _ if self.require_cp && !offered.is_cp() => "requires a CP store, and this is not one",
                Limit::EXCLUSIVE => continue,
                Limit::SHARED if !offered.shared => {
                    "is asked for as shared, and this store has no read locks"
                }
                Limit::SHARED => continue,
                _ if !offered.permits => "is asked for with permits, and this store has no semaphores",
                _ => continue,
            };
            let message = format_args!("lock {name:?} {lack}; route it to etcd, ZooKeeper or PostgreSQL");
            return Err(Error::new(ErrorKind::Unsupported, message).in_store(&store.name));
        }
        Ok(())
    }

    async fn take_one(&self, name: &Arc<str>, progress: Progress<'_>) -> Result<Guard> {
        let mut first = pin!(self.take_first(name, progress));
        let Some(holdings) = &self.owner else { return first.await.map(Guard) };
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
        self.reenter(Guard(hold))
    }

    fn reenter(&self, guard: Guard) -> Result<Guard> {
        let (name, held, wanted) = (guard.name(), guard.mode(), self.mode);
        if let Some(loss) = guard.loss() {
            return Err(guard.0.error(loss));
        }
        if self.period.is_some() {
            return Err(Error::invalid(format_args!(
                "this owner holds {name:?}, so it cannot begin a run once per period"
            )));
        }
        if held != wanted && held != Mode::Exclusive {
            return Err(Error::invalid(format_args!(
                "this owner holds {name:?} as {held}, and would wait for itself to take it as {wanted}; release it first"
            )));
        }
        Ok(guard)
    }

    async fn take_first(&self, name: &Arc<str>, progress: Progress<'_>) -> Result<Arc<Hold>> {
        let (route, runtime) = (self.client.routes().of(name)?, self.client.runtime());
        let Progress { limit, patience, began, names_left, pass } = progress;
        let (asked, role, label) = (runtime.now(), Role::Resident(route.generation), self.label.clone());
        let (scope, metrics) = (route.scope.clone(), route.metrics.clone());
        let steps = route.steps().saturating_mul(names_left.try_into().unwrap_or(u32::MAX));
        let grant = async {
            if let Some(deadline) = patience.deadline().filter(|_| steps > 1 && pass.get().is_none()) {
                let turn = Box::pin(route.store.admit(name, deadline)).await?;
                let is_late = deadline - runtime.now() < (deadline - began) / 2;
                pass.get_or_init(|| Arc::new(Pass { turn: turn.into(), is_late }));
            }
            let (name, pass) = (name.clone(), pass.get().map(Arc::downgrade).unwrap_or_default());
            route.grant(Ask { name, scope, role, limit, patience, began, steps, pass, label, metrics }).await
        };
        let grant = tokio::select! {
            biased;
            grant = grant => grant,
            never = warn_of_long_wait(route, name) => never,
        };
        let grant = match (grant, self.period) {
            (Ok(grant), Some(period)) => Box::pin(if_due(grant, period, patience, asked)).await,
            (grant, _) => grant,
        };
        let limits =
            Limits { most: self.max_hold.into_iter().chain(route.max_hold).min(), least: self.min_hold };
        let owner = self.owner.as_ref().map(Arc::downgrade);
        let hold = grant.and_then(|grant| Hold::new(&self.client, route, grant, self.mode, limits, owner));
        route.metrics.acquired(name, &hold, runtime.now() - asked);
        hold.map(Arc::new)
    }
}

async fn warn_of_long_wait<T>(route: &Route, name: &str) -> T {
    if let Some(threshold) = route.store.policy.warn_after_wait {
        route.store.runtime.sleep(threshold).await;
        route.metrics.long_wait(name, threshold);
    }
    pending().await
}
