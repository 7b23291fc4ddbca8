//! Establishes by doing that a store works: takes, renews, hands over and releases a scratch lock.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::watch;

use super::Store;
use super::namespace::{MOST_RECORD_CHANGES, keeps_changing};
use crate::backend::{LockBackend, Placement, Record, Remains};
use crate::claim::{Claim, ClaimId, Details, Limit};
use crate::ledger::Ledger;
use crate::telemetry::RouteMetrics;
use crate::{Error, Result};

/// What the names of scratch locks contain.
pub(crate) const SCRATCH: &str = "leasehold-check-";

/// The time that a waiter gets to start listening, so that it has to be woken.
const LISTEN: Duration = Duration::from_millis(100);

fn broken<T>(what: &str) -> Result<T> {
    Err(Error::misconfigured(format_args!("a scratch lock {what}")))
}

impl Store {
    /// Returns `false` if it could not be tried: the namespace has no record yet, which the first claim would write,
    /// and the backend has no scratch namespaces. The scratch lock's name starts with `prefix`.
    pub(crate) async fn self_test(self: &Arc<Self>, prefix: &str) -> Result<bool> {
        let id = ClaimId::random().to_string();
        let name: Arc<str> = format!("{prefix}{SCRATCH}{id}").into();
        let store = self.clone();
        // A task of its own, so that it cleans up even if this is cancelled.
        let test = self.runtime.detach(async move {
            let backend = store.dispatcher.backend()?;
            backend.check_name(&name).map_err(Error::misconfigured)?;
            let record = if store.is_foreign {
                Some(Record::default())
            } else {
                store.namespace.read_record().await?
            };
            match (record, store.scratch.get()) {
                (Some(record), _) => store.cycle(&*backend, &name, record).await?,
                (None, Some(open)) => store.cycle_in_scratch(&*open(&id)?, &name).await?,
                (None, None) => return Ok(false),
            }
            Ok(true)
        });
        test.await.map_err(|error| error.in_store(&self.name))
    }

    async fn cycle_in_scratch(&self, backend: &dyn LockBackend, name: &Arc<str>) -> Result<()> {
        let test = async {
            let text = Ledger::default().text()?;
            // This opens the scratch backend's connection, which a sound store may refuse once, as it may any.
            self.dispatcher
                .retry(false, || self.step("set up a namespace", backend.write_record(None, &text)))
                .await?;
            let record = self.step("set up a namespace", backend.read_record()).await?;
            self.cycle(backend, name, record.ok_or_else(|| Error::unavailable("a record vanished"))?).await
        };
        let result = test.await;
        let erased = self.step("remove a scratch namespace", backend.erase()).await;
        self.runtime.within(self.policy.request_timeout, backend.close(Remains::Free)).await;
        result.and(erased)
    }

    async fn step<T>(&self, what: &str, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.dispatcher.bounded(request).await.map_err(|error| error.during(format_args!("could not {what}")))
    }

    /// Its absence would be no sign of lost data: nobody hears of it.
    fn scratch_claim(&self, name: &Arc<str>) -> Arc<Claim> {
        let metrics = Arc::new(RouteMetrics::new(&self.name, "", self.runtime.clone()));
        let claim = Claim::new(
            ClaimId::random(),
            name.clone(),
            Limit::EXCLUSIVE,
            true,
            metrics,
            watch::Sender::default(),
        );
        let details = Details {
            label: Some("leasehold check".into()),
            ..Details::own(&self.runtime, 0, Duration::ZERO)
        };
        claim.details.get_or_init(|| details.text().into());
        Arc::new(claim)
    }

    async fn cycle(&self, backend: &dyn LockBackend, name: &Arc<str>, record: Record) -> Result<()> {
        let mut unreleased = Vec::new();
        let mut result = self.take_and_hand_over(backend, name, record, &mut unreleased).await;
        for claim in &unreleased {
            let released = self.step("release a scratch lock", backend.release(claim)).await;
            result = result.and(released.map(drop));
        }
        result
    }

    async fn take_and_hand_over(
        &self,
        backend: &dyn LockBackend,
        name: &Arc<str>,
        mut record: Record,
        unreleased: &mut Vec<Arc<Claim>>,
    ) -> Result<()> {
        let (first, placement) = self.place_scratch("take", backend, name, &mut record, unreleased).await?;
        if !matches!(placement, Placement::Granted(_)) {
            return broken("was busy, though nobody else knows its name");
        }
        let (second, placement) =
            self.place_scratch("queue for", backend, name, &mut record, unreleased).await?;
        let waiter = match placement {
            Placement::Granted(_) => return broken("was granted twice, so this store excludes nobody"),
            Placement::Queued(_) => Some(second),
            _ => None,
        };
        let placed: Vec<_> = [&first].into_iter().chain(&waiter).cloned().collect();
        self.step("renew a scratch lock", backend.renew(&placed, self.policy.request_timeout)).await?;
        if placed.iter().any(|claim| claim.valid_for().is_zero()) {
            return broken("was lost as soon as it was renewed");
        }
        // Shorter than a lease, whose end would wake the waiter too.
        let limit = LISTEN + self.policy.request_timeout.min(first.valid_for() / 2);
        let woken = async {
            match &waiter {
                Some(waiter) => self.runtime.timeout(limit, backend.wait(waiter)).await,
                None => Ok(()),
            }
        };
        let release = async {
            self.runtime.sleep(LISTEN).await;
            self.step("release a scratch lock", backend.release(&first)).await
        };
        let (woken, released) = join(self.step("wake the waiter of a scratch lock", woken), release).await;
        if !released? || waiter.is_some_and(|waiter| waiter.loss().is_some()) {
            return broken("was gone before its release");
        }
        unreleased.retain(|claim| *claim != first);
        woken
    }

    /// Places a claim, and another if a client has changed the record meanwhile, as one that starts may.
    async fn place_scratch(
        &self,
        verb: &str,
        backend: &dyn LockBackend,
        name: &Arc<str>,
        record: &mut Record,
        unreleased: &mut Vec<Arc<Claim>>,
    ) -> Result<(Arc<Claim>, Placement)> {
        let what = format!("{verb} a scratch lock");
        for _ in 0..MOST_RECORD_CHANGES {
            let claim = self.scratch_claim(name);
            unreleased.push(claim.clone());
            let placement = self.step(&what, backend.acquire(&claim, &Arc::new(record.clone()))).await?;
            if placement != Placement::Stale {
                return Ok((claim, placement));
            }
            self.step(&what, backend.release(&claim)).await?;
            unreleased.pop();
            *record = self.step(&what, backend.read_record()).await?.ok_or_else(keeps_changing)?;
        }
        Err(keeps_changing())
    }
}
