//! Reaches every store, and reports what works and what endangers locks.

mod routes;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::recovery::{Pause, pause_in};
use crate::backend::{Diagnosis, Finding, Severity};
use crate::ledger::Ledger;
use crate::store::{SCRATCH, Store, Topic, page_under};
use crate::{Client, Error, Guarantees, Result};

const STRAYS_SHOWN: usize = 10;

/// The state of every store and route of a config.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// One for each store.
    pub stores: Vec<StoreReport>,
    /// One for each route, the default store's included, by prefix.
    pub routes: Vec<RouteReport>,
}

/// The state of one store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreReport {
    /// Its configured name.
    pub name: String,
    /// What it promises.
    pub guarantees: Guarantees,
    /// Why it cannot be used, if it cannot.
    pub error: Option<Error>,
    /// How long one read took, on an open connection.
    pub latency: Option<Duration>,
    /// The server's product and version, if it may be read.
    pub version: Option<String>,
    /// The TTL that it grants, if it was reached.
    pub granted_ttl: Option<Duration>,
    /// What an operator should know.
    pub findings: Vec<Finding>,
}

/// The state of one route.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteReport {
    /// Its prefix, which is empty for the default store's.
    pub prefix: String,
    /// The name of its store.
    pub store: String,
    /// The name of the store that it moves from.
    pub from: Option<String>,
    /// How far its move has come, if it has `from` and both stores were read.
    pub phase: Option<MovePhase>,
    /// What an operator should know.
    pub findings: Vec<Finding>,
}

/// How far a move has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MovePhase {
    /// No client with `from` has taken a lock yet.
    NotStarted,
    /// Clients with `from` claim both stores.
    Open,
    /// The old config is refused, and the cutover has not finished.
    CuttingOver,
    /// The locks live in the new store.
    Closed,
    /// The move was given up, and the locks live in the old store.
    Abandoned,
}

impl Report {
    /// The gravest finding. A store that cannot be used counts as [`Severity::Error`].
    pub fn worst(&self) -> Option<Severity> {
        let unusable = self.stores.iter().filter_map(|store| store.error.as_ref()).map(|_| Severity::Error);
        let of_stores = self.stores.iter().flat_map(|store| &store.findings);
        let of_routes = self.routes.iter().flat_map(|route| &route.findings);
        of_stores.chain(of_routes).map(|finding| finding.severity).chain(unusable).max()
    }
}

impl Client {
    /// Takes a scratch lock in every store, and compares the routes with what the stores have recorded.
    pub async fn check(&self) -> Report {
        let (stores, ledgers): (Vec<_>, Vec<_>) =
            join_all(self.stores().iter().map(check_store)).await.into_iter().unzip();
        let read = self.stores().iter().zip(ledgers).filter_map(|(store, ledger)| Some((store, ledger?)));
        let read = routes::Ledgers(read.collect());
        let mut routes = join_all(self.routes().iter().map(|route| read.check(route))).await;
        routes.sort_by(|left, right| left.prefix.cmp(&right.prefix));
        Report { stores, routes }
    }
}

async fn check_store(store: &Arc<Store>) -> (StoreReport, Option<Ledger>) {
    let mut report = StoreReport {
        name: store.name.to_string(),
        guarantees: store.guarantees,
        error: None,
        latency: None,
        version: None,
        granted_ttl: None,
        findings: Vec::new(),
    };
    let (ledger, latency, diagnosis) = match examine(store).await {
        Ok(examined) => examined,
        Err(error) => return (StoreReport { error: Some(error), ..report }, None),
    };
    let ttl = diagnosis.granted_ttl.unwrap_or(store.policy.ttl);
    report.latency = Some(latency);
    report.version = diagnosis.version;
    report.granted_ttl = Some(ttl);
    report.findings = diagnosis.findings;
    // Another library's store is tried by each route that names it, as the login's rights may go by prefix.
    if !store.is_foreign {
        report.error =
            check_namespace(store, ledger.as_ref(), diagnosis.untouched, &mut report.findings).await.err();
    }
    if latency > ttl / 12 {
        let message =
            format!("a read took {latency:?}, too long to renew a ttl of {ttl:?} safely; raise `ttl`");
        report.findings.push(Finding::new(Severity::Warning, message));
    }
    (report, Some(ledger.unwrap_or_default()))
}

/// The store's ledger if it has one, how long a read takes on an open connection, and the backend's diagnosis.
async fn examine(store: &Arc<Store>) -> Result<(Option<Ledger>, Duration, Diagnosis)> {
    let read = async || {
        if store.is_foreign {
            return store.queue(SCRATCH).await.map(|_| None);
        }
        let (version, ledger) = store.namespace.read_ledger().await?;
        Ok(version.map(|_| ledger))
    };
    read().await?;
    let began = store.runtime.now();
    let ledger = read().await?;
    let latency = store.runtime.now() - began;
    let diagnosis = store.dispatcher.request(Topic::Store, |backend| async move { backend.diagnose().await });
    Ok((ledger, latency, diagnosis.await?))
}

async fn check_namespace(
    store: &Arc<Store>,
    ledger: Option<&Ledger>,
    untouched: bool,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    if untouched || !store.self_test("").await? {
        let message = "no lock was tried, as the namespace has never been used and `check` sets none up; check again \
                       after the first lock";
        findings.push(Finding::new(Severity::Unknown, message));
    }
    check_history(store, ledger, findings).await?;
    check_strays(store, findings).await
}

/// Finds what stands between the store and its promises after a loss of data.
async fn check_history(
    store: &Arc<Store>,
    ledger: Option<&Ledger>,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let review = store.namespace.review(ledger).await?;
    if store.dispatcher.request(Topic::Store, |backend| async move { backend.time().await }).await?.is_none()
    {
        let message =
            "the store shows no time, so schedules and pauses go by each host's clock; keep those in step";
        findings.push(Finding::new(Severity::Note, message));
    }
    let Some(ledger) = ledger else { return Ok(()) };
    if let Some(Pause { cause, left, .. }) = pause_in(store, ledger).await? {
        findings.push(Finding::new(Severity::Warning, Error::paused(&cause, left).message()));
    }
    if review.counter.is_some() && !ledger.allows_base() {
        let message = "the namespace has layout 1, whose tokens fall after a restore or a change of store; once no \
                       client of an earlier release is left, run `leasehold upgrade`";
        findings.push(Finding::new(Severity::Warning, message));
    }
    Ok(())
}

/// Looks at one page only, since a whole listing can cost as much as all that the server holds.
async fn check_strays(store: &Arc<Store>, findings: &mut Vec<Finding>) -> Result<()> {
    let mut strays = store.scan(page_under("", None)).await?.strays;
    strays.retain(|stray| findings.iter().all(|finding| !finding.message.contains(stray)));
    if !strays.is_empty() {
        let count = strays.len();
        let first = &strays[..count.min(STRAYS_SHOWN)];
        let message = format!(
            "{count} of the namespace's keys are no claims, and may block a name: {first:?}; delete them, or use a \
             namespace that nothing else writes to"
        );
        findings.push(Finding::new(Severity::Error, message));
    }
    Ok(())
}
