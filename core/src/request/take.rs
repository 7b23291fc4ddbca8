//! Carries a request out: checks its terms, and takes its locks one after another.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::{MAX_LABEL_BYTES, Terms};
use crate::backend::Limit;
use crate::hold::{Grant, Hold};
use crate::ledger::Role;
use crate::multi::first_loss;
use crate::route::Route;
use crate::store::{Ask, Patience};
use crate::{Error, ErrorKind, Guard, Result, moving};

impl Terms {
    pub(super) async fn take(&self, names: &[Arc<str>]) -> Result<Vec<Guard>> {
        let limit = self.check(names)?;
        let patience = match self.wait {
            None => Patience::Endless,
            Some(Duration::ZERO) => Patience::None,
            Some(wait) => Patience::Until(self.client.runtime().now() + wait),
        };
        let mut guards = Vec::with_capacity(names.len());
        // One bit for each guard that is a re-entry, whose limits are set already.
        let mut reentered = 0_u128;
        while let Some(name) = names.get(guards.len()) {
            let taken = tokio::select! {
                biased;
                taken = self.take_one(name, limit, patience) => Some(taken?),
                _ = first_loss(&guards) => None,
            };
            match taken.filter(|_| guards.iter().all(Guard::is_held)) {
                Some((guard, again)) => {
                    reentered |= u128::from(again) << guards.len();
                    guards.push(guard);
                }
                // Taking the lost lock again while holding later ones would break the order.
                None => (guards, reentered) = (Vec::new(), 0),
            }
        }
        for (_, guard) in guards.iter().enumerate().filter(|(index, _)| reentered >> index & 1 == 0) {
            guard.0.arm(self.max_hold, self.min_hold);
        }
        Ok(guards)
    }

    /// Refuses a bad request before any of its locks is taken.
    fn check(&self, names: &[Arc<str>]) -> Result<Limit> {
        let limit = self.mode.limit()?;
        if let Some(bytes) = self.label.as_ref().map(String::len).filter(|&bytes| bytes > MAX_LABEL_BYTES) {
            return Err(Error::invalid(format_args!(
                "a label is at most {MAX_LABEL_BYTES} bytes, not {bytes}"
            )));
        }
        if self.max_hold == Some(Duration::ZERO) {
            return Err(Error::invalid("max_hold must be above zero"));
        }
        for name in names {
            let route = self.client.route(name)?;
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
                let message = format_args!("lock {name:?} {lack}; route it to etcd or ZooKeeper");
                return Err(Error::new(ErrorKind::Unsupported, message).in_store(&store.name));
            }
        }
        Ok(limit)
    }

    /// Returns the guard, and whether its owner had the lock already.
    async fn take_one(&self, name: &Arc<str>, limit: Limit, patience: Patience) -> Result<(Guard, bool)> {
        let mut first = pin!(self.take_first(name, limit, patience));
        loop {
            // Another task of the owner may be granted the lock while this one waits behind it.
            let gained = self.owner.as_ref().map(|holdings| holdings.gained.notified());
            if let Some(holdings) = &self.owner
                && let Some(guard) = holdings.reenter(name, self.mode)?
            {
                return Ok((guard, true));
            }
            tokio::select! {
                biased;
                guard = &mut first => return Ok((guard?, false)),
                () = async { match gained { Some(gained) => gained.await, None => pending().await } } => {}
            }
        }
    }

    async fn take_first(&self, name: &Arc<str>, limit: Limit, patience: Patience) -> Result<Guard> {
        let (route, runtime) = (self.client.route(name)?, self.client.runtime());
        let began = runtime.now();
        let role = Role::Resident(route.generation);
        let ask = Ask { name, route, role, limit, patience, label: self.label.as_deref() };
        let grant = tokio::select! {
            biased;
            grant = grant(ask) => grant,
            never = warn_of_long_wait(route, name) => never,
        };
        let owner = self.owner.as_ref().map(Arc::downgrade);
        let hold = grant.and_then(|grant| Hold::new(&self.client, route, grant, self.mode, owner));
        route.metrics.acquired(name, &hold, runtime.now() - began);
        let hold = Arc::new(hold?);
        if let Some(holdings) = &self.owner {
            holdings.remember(name, &hold);
        }
        Ok(Guard(hold))
    }
}

async fn grant(ask: Ask<'_>) -> Result<Grant> {
    match &ask.route.from {
        Some(old) => Box::pin(moving::acquire(ask, old)).await,
        None => ask.route.store.acquire(ask).await.map(|(stake, token)| Grant { stake, old: None, token }),
    }
}

async fn warn_of_long_wait<T>(route: &Route, name: &str) -> T {
    if let Some(threshold) = route.store.policy.warn_after_wait {
        route.store.runtime.sleep(threshold).await;
        route.metrics.long_wait(name, threshold);
    }
    pending().await
}
