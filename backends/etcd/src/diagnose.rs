//! What an operator should know of the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use etcd_client::{GetOptions, StatusResponse};
use futures_util::future::{join_all, join3, try_join_all};
use leasehold_core::backend::{Diagnosis, Endpoint, Finding, Severity};
use leasehold_core::{Error, Result};
use semver::Version;

use crate::connection::{Cluster, Connection};
use crate::error::{Cause, FULL_ADVICE};
use crate::layout::foreign;
use crate::namespace::Namespace;
use crate::survey::{compare, open_all};

/// How many foreign keys of one range are named.
const NAMED: i64 = 20;

const DEFAULT_QUOTA: i64 = 2 << 30;

/// A cluster that was never compacted is only suspect once it has this much history.
const LONG_HISTORY: i64 = 100_000;

/// Each bug, and for each series of version 3 the first patch release without it.
const BUGS: [(&str, &[(u64, u64)]); 3] = [
    ("a leader that stalls on its disk can revoke live leases", &[(4, 31), (5, 13)]),
    (
        "after a compaction and a crash the revision, and so tokens, can fall (upstream 17780)",
        &[(4, 32), (5, 14)],
    ),
    ("a renewal can report success for a revoked lease", &[(4, 38), (5, 23), (6, 5)]),
];

pub(crate) async fn diagnose(namespace: &Namespace) -> Result<Diagnosis> {
    let cluster = &namespace.cluster;
    let members = join_all(cluster.settings.endpoints.iter().map(|endpoint| members_at(cluster, endpoint)));
    let (members, probed, foreign_keys) = join3(members, probe(namespace), foreign_keys(namespace)).await;
    let mut diagnosis = probed?;
    let findings = &mut diagnosis.findings;
    findings.extend(foreign_keys?);

    let mut connections = Vec::new();
    let mut statuses = Vec::new();
    for member in members.into_iter().flatten() {
        let (connection, status) = match member {
            Ok(member) => member,
            Err(error) => {
                let advice = "a member cannot be asked whose it is, so repair it or take it off endpoints";
                findings.push(Finding::new(Severity::Warning, format!("{advice}: {error}")));
                continue;
            }
        };
        match status {
            Ok(status) => statuses.push((connection.address.endpoint.clone(), status)),
            Err(error) => findings.push(Finding::new(
                Severity::Unknown,
                format!("the version, database size and alarms cannot be read: {error}"),
            )),
        }
        connections.push(connection);
    }
    if let Err(error) = compare(cluster, &connections).await {
        let severity = if error.is_retryable() { Severity::Warning } else { Severity::Error };
        findings.push(Finding::new(severity, error.to_string()));
    }
    let versions: BTreeSet<_> = statuses.iter().map(|(_, status)| status.version()).collect();
    findings.extend(versions.iter().filter_map(|version| bugs(version)));
    let alarms: BTreeSet<_> = statuses.iter().flat_map(|(_, status)| status.errors()).collect();
    findings.extend(alarms.into_iter().map(|text| alarm(text)));
    let fullest = statuses.iter().max_by_key(|(_, status)| status.db_size());
    findings.extend(fullest.and_then(|(endpoint, status)| quota(endpoint, status)));
    if !versions.is_empty() {
        diagnosis.version = Some(format!("etcd {}", Vec::from_iter(versions).join(", ")));
    }
    Ok(diagnosis)
}

/// Asks every address of an endpoint, each on a connection of its own.
async fn members_at(
    cluster: &Cluster,
    endpoint: &Endpoint,
) -> Vec<Result<(Arc<Connection>, Result<StatusResponse>)>> {
    let asks = open_all(cluster, endpoint, None).await.into_iter().map(|connection| async move {
        let connection = connection?;
        let ask = |to: Arc<Connection>| async move { Ok(to.client.maintenance_client().status().await?) };
        let status = connection.send(cluster.timeout, ask).await.map_err(Error::from);
        Ok((connection, status))
    });
    let mut members: Vec<Result<_>> = join_all(asks).await;
    // A name such as localhost has an address in a family that the member need not listen on.
    if members.iter().any(Result::is_ok) {
        members.retain(|member| !member.as_ref().is_err_and(|error| error.to_string().contains("refused")));
    }
    members
}

/// These block nothing, but show that something else writes to the namespace.
async fn foreign_keys(Namespace { cluster, layout, .. }: &Namespace) -> Result<Vec<Finding>> {
    let reads = layout.gaps().into_iter().filter(|_| layout.mutex.is_none()).map(|(start, end)| async move {
        cluster
            .get(
                cluster.timeout,
                &start,
                GetOptions::new().with_range(end).with_limit(NAMED).with_keys_only(),
            )
            .await
    });
    let found = try_join_all(reads).await?;
    Ok(found
        .iter()
        .flat_map(|it| it.kvs())
        .map(|it| Finding::new(Severity::Warning, foreign(it.key()).to_string()))
        .collect())
}

/// What only a request can tell: whether history is compacted, and the TTL.
async fn probe(namespace: &Namespace) -> Result<Diagnosis> {
    let Namespace { cluster, layout, lanes, .. } = namespace;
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
    match lanes.probe_ttl().await {
        Ok(ttl) => diagnosis.granted_ttl = Some(ttl),
        Err(failure) if failure.cause == Cause::Full => {
            diagnosis.findings.push(Finding::new(Severity::Error, failure.error.to_string()));
        }
        Err(failure) => return Err(failure.into()),
    }
    Ok(diagnosis)
}

fn bugs(text: &str) -> Option<Finding> {
    let Ok(version) = Version::parse(text) else {
        return Some(Finding::new(Severity::Unknown, format!("version {text:?} may have known bugs")));
    };
    if (version.major, version.minor) < (3, 4) {
        return Some(Finding::new(
            Severity::Error,
            format!("etcd {text} is too old; upgrade to 3.4 or later"),
        ));
    }
    let mut bugs = Vec::new();
    let mut fixed_in = 0;
    for (bug, fixes) in BUGS {
        let fix = fixes.iter().find(|(minor, _)| (version.major, version.minor) == (3, *minor));
        if let Some((_, patch)) = fix.filter(|(_, patch)| version.patch < *patch) {
            bugs.push(bug);
            fixed_in = fixed_in.max(*patch);
        }
    }
    let list = bugs.join(", and ");
    let minor = version.minor;
    let message = format!("etcd {text} has known bugs: {list}; upgrade to 3.{minor}.{fixed_in} or later");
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
    fn a_version_is_told_the_first_release_without_bugs() {
        for (version, fixed) in [("3.4.23", "3.4.38"), ("3.5.13", "3.5.23"), ("3.6.0-rc.1", "3.6.5")] {
            let finding = bugs(version).unwrap();
            assert_eq!(finding.severity, Severity::Warning);
            assert!(finding.message.contains(fixed), "{finding:?}");
        }
        for version in ["3.4.38", "3.5.23", "3.6.5", "3.7.0"] {
            assert_eq!(bugs(version), None);
        }
        assert!(
            bugs("3.5.13").unwrap().message.contains("17780")
                && !bugs("3.5.14").unwrap().message.contains("17780")
        );
        assert_eq!(bugs("3.3.27").unwrap().severity, Severity::Error);
        assert_eq!(bugs("custom").unwrap().severity, Severity::Unknown);
    }
}
