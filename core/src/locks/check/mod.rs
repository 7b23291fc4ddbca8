//! Reaches every store, and reports what works and what endangers locks.

mod routes;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::backend::{Diagnosis, Finding, Severity};
use crate::client::{Store, Topic};
use crate::ledger::Ledger;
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
    report.findings = diagnosis.findings;
    // Another library's store is tried by each route that names it, as the login's rights may go by prefix.
    if !store.is_foreign {
        report.error = try_out(store, &mut report.findings).await.err();
    }
    if latency > ttl / 12 {
        let message =
            format!("a read took {latency:?}, too long to renew a ttl of {ttl:?} safely; raise `ttl`");
        report.findings.push(Finding::new(Severity::Warning, message));
    }
    (
        StoreReport { latency: Some(latency), version: diagnosis.version, granted_ttl: Some(ttl), ..report },
        Some(ledger),
    )
}

async fn try_out(store: &Arc<Store>, findings: &mut Vec<Finding>) -> Result<()> {
    if !store.try_out("").await? {
        let message = "no lock was tried, as the namespace has never been used and `check` sets none up; check again \
                       after the first lock";
        findings.push(Finding::new(Severity::Unknown, message));
    }
    let mut strays = store.search("", 1, |_| false).await?.strays;
    strays.retain(|stray| findings.iter().all(|finding| !finding.message.contains(stray)));
    if !strays.is_empty() {
        let (count, first) = (strays.len(), &strays[..strays.len().min(STRAYS_SHOWN)]);
        let message = format!(
            "{count} of the namespace's keys are no claims, and may block a name: {first:?}; delete them, or use a \
             namespace that nothing else writes to"
        );
        findings.push(Finding::new(Severity::Error, message));
    }
    Ok(())
}

async fn examine(store: &Arc<Store>) -> Result<(Ledger, Duration, Diagnosis)> {
    store.read_ledger().await?;
    let began = store.runtime.now();
    let (_, ledger) = store.read_ledger().await?;
    let latency = store.runtime.now() - began;
    Ok((ledger, latency, store.ask(Topic::Store, |backend| async move { backend.diagnose().await }).await?))
}
