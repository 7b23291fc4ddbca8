//! Finds what endangers locks on the servers of a keyspace.

mod keys;
mod membership;
mod rights;
mod settings;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use leasehold_core::Result;
use leasehold_core::backend::{Diagnosis, Endpoint, Finding, Severity};

use crate::connection::Pool;
use crate::inspect::owners;
use crate::layout::Shard;
use crate::scan::distinct;

/// Examines the namespace's primaries and endpoints, and what the login may do there.
pub(crate) async fn diagnose(pool: &Pool) -> Result<Diagnosis> {
    let owners = owners(pool).await?;
    let shards: HashMap<_, Shard> = owners.iter().cloned().zip(0..).collect();
    let primaries = distinct(owners);
    let mut diagnosis = diagnose_servers(pool, &primaries).await;
    let access = async |server: Arc<Endpoint>| {
        let rights = rights::findings(pool, &server, shards[&server]).await?;
        Result::Ok(located(&server, rights.into_iter().chain(keys::finding(pool, &server).await)))
    };
    let findings: Result<Vec<_>> = try_join_all(primaries.into_iter().map(access).collect::<Vec<_>>()).await;
    diagnosis.findings.extend(findings?.into_iter().flatten());
    Ok(diagnosis)
}

/// Examines the settings of these primaries, and whether the endpoints belong together.
pub(crate) async fn diagnose_servers(pool: &Pool, primaries: &[Arc<Endpoint>]) -> Diagnosis {
    let examine = async |server: Arc<Endpoint>| {
        let (version, findings) = settings::findings(pool, &server).await;
        let mut diagnosis = Diagnosis::default();
        diagnosis.version = version;
        diagnosis.findings = located(&server, findings);
        diagnosis
    };
    let mut diagnosis = merge(join_all(primaries.iter().cloned().map(examine).collect::<Vec<_>>()).await);
    diagnosis.findings.extend(membership::findings(&pool.servers).await);
    diagnosis
}

/// One report of several servers.
pub(crate) fn merge(diagnoses: Vec<Diagnosis>) -> Diagnosis {
    let versions: BTreeSet<_> = diagnoses.iter().filter_map(|diagnosis| diagnosis.version.clone()).collect();
    let mut merged = Diagnosis::default();
    merged.version = versions.into_iter().reduce(|list, version| format!("{list}, {version}"));
    merged.findings = diagnoses.into_iter().flat_map(|diagnosis| diagnosis.findings).collect();
    merged
}

fn located(server: &Endpoint, findings: impl IntoIterator<Item = (Severity, String)>) -> Vec<Finding> {
    findings
        .into_iter()
        .map(|(severity, message)| Finding::new(severity, format!("{server}: {message}")))
        .collect()
}
