//! The terms of a request, and the checks that refuse bad ones before any lock is taken.

use std::sync::Arc;
use std::time::Duration;

use crate::claim::Limit;
use crate::route::{Route, Routes};
use crate::runtime::Moment;
use crate::store::WaitLimit;
use crate::{Error, ErrorKind, MAX_LABEL_BYTES, Mode, Result};

const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 24 * 60 * 60);

#[derive(Default)]
pub(super) struct Terms {
    pub(super) wait: Option<Duration>,
    pub(super) deadline: Option<tokio::time::Instant>,
    pub(super) max_hold: Option<Duration>,
    pub(super) min_hold: Option<Duration>,
    /// The first limit on the hold, which its holder can move.
    pub(super) must_progress: Option<Duration>,
    /// Set for a run once per period.
    pub(super) period: Option<Duration>,
    pub(super) mode: Mode,
    pub(super) label: Option<Arc<str>>,
    pub(super) require_cp: bool,
}

impl Terms {
    /// Refuses a bad request, or one that the stores of a name cannot serve. Returns the limit of its claims.
    pub(super) fn check(&self, routes: &Routes, names: &[Arc<str>]) -> Result<Limit> {
        let limit = self.mode.limit()?;
        let label_bytes = self.label.as_ref().map_or(0, |label| label.len());
        if label_bytes > MAX_LABEL_BYTES {
            return Err(Error::invalid(format_args!(
                "a label is at most {MAX_LABEL_BYTES} bytes, not {label_bytes}"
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
        for name in names {
            let route = routes.of(name);
            route
                .and_then(|route| self.check_route(route, name, limit))
                .map_err(|error| error.of_lock(name))?;
        }
        Ok(limit)
    }

    fn check_route(&self, route: &Route, name: &str, limit: Limit) -> Result<()> {
        if self.period.is_some() {
            route.own_stores().try_for_each(|store| store.ensure_marks())?;
        }
        if let Some(other) = &route.also {
            if limit != Limit::EXCLUSIVE {
                let cause =
                    format_args!("lock {name:?} is shared with another library, so it is exclusive only");
                return Err(Error::new(ErrorKind::Unsupported, cause).in_store(&other.name));
            }
            other.dispatcher.backend()?.check_name(name).map_err(|error| error.in_store(&other.name))?;
        }
        if let (Some(least), Some(most)) = (self.min_hold, self.max_hold_on(route))
            && least > most
        {
            let message = format_args!("the minimum hold of {least:?} is above the max_hold of {most:?}");
            return Err(Error::invalid(message));
        }
        for store in route.stores() {
            let offered = store.guarantees;
            let lack = match limit {
                _ if self.require_cp && !offered.is_cp() => "requires a CP store, and this is not one",
                Limit::EXCLUSIVE => continue,
                Limit::SHARED if offered.shared => continue,
                Limit::SHARED => "is asked for as shared, and this store has no read locks",
                _ if offered.permits => continue,
                _ => "is asked for with permits, and this store has no semaphores",
            };
            let message = format_args!("lock {name:?} {lack}; route it to etcd, ZooKeeper or PostgreSQL");
            return Err(Error::new(ErrorKind::Unsupported, message).in_store(&store.name));
        }
        Ok(())
    }

    /// Refuses to re-enter a lock that the owner holds in the mode `held`, if these terms do not allow that.
    pub(super) fn check_reentry(&self, name: &str, held: Mode) -> Result<()> {
        let wanted = self.mode;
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
        Ok(())
    }

    /// The request's `max_hold` or the route's, whichever is less.
    pub(super) fn max_hold_on(&self, route: &Route) -> Option<Duration> {
        self.max_hold.into_iter().chain(route.max_hold).min()
    }

    pub(super) fn wait_limit(&self, began: Moment, deadline: Option<Moment>) -> WaitLimit {
        if self.wait == Some(Duration::ZERO) {
            return WaitLimit::Try;
        }
        let end = self.wait.map(|wait| began + wait).into_iter().chain(deadline).min();
        end.map_or(WaitLimit::Unlimited, WaitLimit::Until)
    }
}
