//! What an operator should know of the cluster.

use std::collections::BTreeSet;

use etcd_client::{GetOptions, StatusResponse};
use futures_util::future::{join, join_all};
use leasehold_core::backend::kit::Endpoints;
use leasehold_core::backend::{Diagnosis, Endpoint, Finding, Severity};
use leasehold_core::{ErrorKind, Result};
use semver::Version;

use crate::error::{Cause, FULL_ADVICE};
use crate::namespace::Namespace;

const DEFAULT_QUOTA: i64 = 2 << 30;

/// A cluster that was never compacted is only suspect once it has this much history.
const LONG_HISTORY: i64 = 100_000;

/// Each lease bug, and for each series of version 3 the first patch release without it.
const LEASE_BUGS: [(&str, &[(u64, u64)]); 2] = [
    ("a leader that stalls on its disk can revoke live leases", &[(4, 31), (5, 13)]),
    ("a renewal can report success for a revoked lease", &[(4, 38), (5, 23), (6, 5)]),
];

pub(crate) async fn diagnose(namespace: &Namespace) -> Result<Diagnosis> {
    let endpoints = &namespace.cluster.settings.endpoints;
    let statuses = join_all(endpoints.iter().map(|endpoint| status(namespace, endpoint)));
    let (statuses, probed) = join(statuses, probe(namespace)).await;
    let mut diagnosis = probed?;
    let mut versions = BTreeSet::new();
    let mut answered = Vec::new();
    for (endpoint, status) in endpoints.iter().zip(statuses) {
        match status {
            Ok(status) => {
                versions.insert(status.version().to_owned());
                answered.push((endpoint, status));
            }
            Err(error) if error.kind() != ErrorKind::Denied => diagnosis.findings.push(Finding::new(
                Severity::Warning,
                format!("a member is out of service, so repair it or take it off endpoints: {error}"),
            )),
            Err(_) => diagnosis.findings.push(Finding::new(
                Severity::Unknown,
                format!("this user may not read the version, database size and alarms of {endpoint}"),
            )),
        }
    }
    diagnosis.findings.extend(versions.iter().filter_map(|version| lease_bugs(version)));
    let alarms: BTreeSet<_> = answered.iter().flat_map(|(_, status)| status.errors()).collect();
    diagnosis.findings.extend(alarms.into_iter().map(|text| alarm(text)));
    let fullest = answered.iter().max_by_key(|(_, status)| status.db_size());
    diagnosis.findings.extend(fullest.and_then(|(endpoint, status)| quota(endpoint, status)));
    if !versions.is_empty() {
        diagnosis.version = Some(format!("etcd {}", Vec::from_iter(versions).join(", ")));
    }
    Ok(diagnosis)
}

async fn status(
    Namespace { cluster, runtime, .. }: &Namespace,
    endpoint: &Endpoint,
) -> Result<StatusResponse> {
    let alone = Endpoints::new([endpoint.clone()], runtime.clone());
    let (_, connection) =
        alone.connect(cluster.timeout, Endpoints::HEAD_START, |it| cluster.open(it)).await?;
    Ok(connection
        .send(cluster.timeout, |to| async move { Ok(to.client.maintenance_client().status().await?) })
        .await?)
}

/// What only a request can tell: whether history is compacted, and the TTL.
async fn probe(namespace: &Namespace) -> Result<Diagnosis> {
    let Namespace { cluster, layout, leases, .. } = namespace;
    let mut diagnosis = Diagnosis::default();
    let oldest = GetOptions::new().with_revision(1).with_count_only();
    match cluster.get(cluster.timeout, layout.record().as_bytes(), oldest).await {
        Ok(reply) => {
            let revisions = reply.header().map_or(0, |header| header.revision());
            diagnosis.findings.push(Finding::new(
                if revisions < LONG_HISTORY { Severity::Unknown } else { Severity::Warning },
                format!(
                    "no compaction has run yet, at revision {revisions}; without --auto-compaction-retention, \
                     the history of released locks fills the quota"
                ),
            ));
        }
        Err(failure) if failure.cause == Cause::Compacted => {}
        Err(failure) => return Err(failure.into()),
    }
    match leases.probe_ttl().await {
        Ok(ttl) => diagnosis.granted_ttl = Some(ttl),
        Err(failure) if failure.cause == Cause::Full => {
            diagnosis.findings.push(Finding::new(Severity::Error, failure.error.to_string()));
        }
        Err(failure) => return Err(failure.into()),
    }
    Ok(diagnosis)
}

fn lease_bugs(text: &str) -> Option<Finding> {
    let Ok(version) = Version::parse(text) else {
        return Some(Finding::new(Severity::Unknown, format!("version {text:?} may have lease bugs")));
    };
    if (version.major, version.minor) < (3, 4) {
        return Some(Finding::new(
            Severity::Error,
            format!("etcd {text} is too old; upgrade to 3.4 or later"),
        ));
    }
    let (mut bugs, mut fixed_in) = (Vec::new(), 0);
    for (bug, fixes) in LEASE_BUGS {
        let fix = fixes.iter().find(|(minor, _)| (version.major, version.minor) == (3, *minor));
        if let Some((_, patch)) = fix.filter(|(_, patch)| version.patch < *patch) {
            bugs.push(bug);
            fixed_in = fixed_in.max(*patch);
        }
    }
    let (list, minor) = (bugs.join(", and "), version.minor);
    let message =
        format!("etcd {text} has known lease bugs: {list}; upgrade to 3.{minor}.{fixed_in} or later");
    (!bugs.is_empty()).then(|| Finding::new(Severity::Warning, message))
}

fn alarm(text: &str) -> Finding {
    let advice = if text.contains("NOSPACE") { FULL_ADVICE } else { "see the member's log" };
    Finding::new(Severity::Error, format!("the cluster reports \"{}\"; {advice}", text.trim()))
}

/// Members report their quota from version 3.6 on.
fn quota(endpoint: &Endpoint, status: &StatusResponse) -> Option<Finding> {
    let reported = Some(status.db_size_quota()).filter(|quota| *quota > 0);
    let percent = status.db_size().saturating_mul(100) / reported.unwrap_or(DEFAULT_QUOTA);
    let of = if reported.is_some() { "its quota" } else { "the default quota; its own is not reported" };
    let used = format!("the database of {endpoint} takes {} MiB, {percent}% of {of}", status.db_size() >> 20);
    match (percent, reported) {
        (80.., _) => Some(Finding::new(
            Severity::Warning,
            format!("{used}; run a compaction and a defragmentation, or raise --quota-backend-bytes"),
        )),
        (_, None) => Some(Finding::new(Severity::Unknown, used)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_told_the_first_release_without_lease_bugs() {
        for (version, fixed) in [("3.4.23", "3.4.38"), ("3.5.13", "3.5.23"), ("3.6.0-rc.1", "3.6.5")] {
            let finding = lease_bugs(version).unwrap();
            assert_eq!(finding.severity, Severity::Warning);
            assert!(finding.message.contains(fixed), "{finding:?}");
        }
        for version in ["3.4.38", "3.5.23", "3.6.5", "3.7.0"] {
            assert_eq!(lease_bugs(version), None);
        }
        assert_eq!(lease_bugs("3.3.27").unwrap().severity, Severity::Error);
        assert_eq!(lease_bugs("custom").unwrap().severity, Severity::Unknown);
    }
}
