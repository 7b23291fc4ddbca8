//! Establishes by doing that a store works: takes, renews, hands over and releases a scratch lock.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;

use super::{Phase, Store};
use crate::backend::{LockBackend, Placement, Record, Remains};
use crate::claim::{Claim, ClaimId, Details, Limit};
use crate::ledger::Ledger;
use crate::telemetry::RouteMetrics;
use crate::{Error, Result};

/// What the names of scratch locks contain.
pub(crate) const SCRATCH: &str = "leasehold-check-";

/// The time that a waiter gets to start listening, so that it has to be woken.
const LISTEN: Duration = Duration::from_millis(100);

impl Store {
    /// Returns `false` if it could not be tried: the namespace has no record yet, which the first claim would write,
    /// and the backend has no scratch namespaces. The scratch lock's name starts with `prefix`.
    pub(crate) async fn try_out(self: &Arc<Self>, prefix: &str) -> Result<bool> {
        let (store, id) = (self.clone(), ClaimId::random().to_string());
        let name: Arc<str> = format!("{prefix}{SCRATCH}{id}").into();
        let expressible = self.backend.check_name(&name);
        expressible.map_err(|error| Error::misconfigured(error).in_store(&self.name))?;
        // A task of its own, so that it cleans up even if this is cancelled.
        let trial = self.runtime.spawn(async move {
            if let Some(record) = store.read_record().await? {
                return store.cycle(&*store.backend, &name, record).await.map(|()| true);
            }
            let Some(backend) = store.scratch.get().map(|open| open(&id)).transpose()? else {
                return Ok(false);
            };
            let tried = async {
                let text = Ledger::default().text()?;
                // This opens the scratch backend's connection, which a sound store may refuse once, as it may any.
                let set_up = || store.step("set up a namespace", backend.write_record(None, &text));
                store.retry(Phase::Closing, set_up).await?;
                let record = store.step("set up a namespace", backend.read_record()).await?;
                store
                    .cycle(&*backend, &name, record.ok_or_else(|| Error::unavailable("a record vanished"))?)
                    .await
            };
            let tried = tried.await.and(store.step("remove a scratch namespace", backend.erase()).await);
            store.runtime.within(store.policy.request_timeout, backend.close(Remains::Free)).await;
            tried.map(|()| true)
        });
        trial.await.map_err(Error::unavailable)?.map_err(|error| error.in_store(&self.name))
    }

    async fn step<T>(&self, what: &str, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.backstopped(request).await.map_err(|error| error.during(format_args!("could not {what}")))
    }

    async fn cycle(&self, backend: &dyn LockBackend, name: &Arc<str>, record: Record) -> Result<()> {
        let (record, metrics) =
            (Arc::new(record), Arc::new(RouteMetrics::new(&self.name, "", self.runtime.clone())));
        let claims = [(); 2].map(|()| {
            let claim = Claim::new(ClaimId::random(), name.clone(), Limit::EXCLUSIVE, true, metrics.clone());
            claim.details.get_or_init(|| {
                Details { label: Some("leasehold check".into()), ..Details::own(0) }.text().into()
            });
            Arc::new(claim)
        });
        let [first, second] = &claims;
        let broken = |what: &str| Err(Error::misconfigured(format_args!("a scratch lock {what}")));
        let mut unreleased = &claims[..1];
        let tried = async {
            match self.step("take a scratch lock", backend.acquire(first, &record)).await? {
                Placement::Granted(_) => unreleased = &claims,
                Placement::Stale => {
                    return Err(Error::unavailable("the namespace's record changed; check again"));
                }
                _ => return broken("was busy, though nobody else knows its name"),
            }
            let queued = match self.step("queue for a scratch lock", backend.acquire(second, &record)).await?
            {
                Placement::Granted(_) => return broken("was granted twice, so this store excludes nobody"),
                placement => matches!(placement, Placement::Queued(_)),
            };
            let placed = &claims[..1 + usize::from(queued)];
            self.step("renew a scratch lock", backend.renew(placed, self.policy.request_timeout)).await?;
            if placed.iter().any(|claim| claim.valid_for().is_zero()) {
                return broken("was lost as soon as it was renewed");
            }
            // Shorter than a lease, whose end would wake the waiter too.
            let limit = LISTEN + self.policy.request_timeout.min(first.valid_for() / 2);
            let woken = async {
                if queued { self.runtime.timeout(limit, backend.wait(second)).await } else { Ok(()) }
            };
            let release = async {
                self.runtime.sleep(LISTEN).await;
                self.step("release a scratch lock", backend.release(first)).await
            };
            let (woken, released) =
                join(self.step("wake the waiter of a scratch lock", woken), release).await;
            if !released? || queued && second.loss().is_some() {
                return broken("was gone before its release");
            }
            unreleased = &claims[1..];
            woken
        };
        let mut result = tried.await;
        for claim in unreleased {
            result = result.and(self.step("release a scratch lock", backend.release(claim)).await.map(drop));
        }
        result
    }
}
