//! What `check` says of the servers.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::Severity::{self, Note, Unknown, Warning};
use leasehold_core::backend::kit::Endpoints;
use leasehold_core::backend::{Diagnosis, Endpoint, Finding};
use tokio_postgres::Row;

use crate::connection::{Connection, IfAbsent};
use crate::error::{INSTALL, column};
use crate::options::Failover;
use crate::store::Store;

pub(crate) async fn diagnose(store: &Store) -> Result<Diagnosis> {
    let facts = store.errand(IfAbsent::NoRows, &[(include_str!("diagnose.sql"), &[])]).await?;
    let (facts, mut diagnosis) = (facts.first(), Diagnosis::default());
    diagnosis.version = Some(format!("PostgreSQL {}", column::<&str>(facts, "version")?));
    let (endpoints, wake_ups) = tokio::join!(endpoints(store), wake_ups(store));
    diagnosis.findings = server(facts)?;
    diagnosis.findings.extend(standbys(facts, store.failover)?.into_iter().chain(endpoints).chain(wake_ups));
    Ok(diagnosis)
}

fn server(facts: Option<&Row>) -> Result<Vec<Finding>> {
    let (text, holds) = (|name| column::<Option<&str>>(facts, name), |name| column::<bool>(facts, name));
    let found = [
        Some(match (text("place")?, holds("may_create")?) {
            (Some(place), _) => (Note, format!("locks are kept in {place}")),
            (None, true) => (Note, "the tables will be made at the first lock".into()),
            (None, false) => {
                (Severity::Error, format!("there are no tables, and this login may make none; {INSTALL}"))
            }
        }),
        text("missing_rights")?.map(|rights| (Severity::Error, format!("this login lacks {rights}"))),
        (!holds("fsync")?)
            .then(|| (Warning, "fsync is off, so a power cut can lose a grant; turn it on".into())),
        text("unlogged")?.map(|tables| (Warning, format!("a crash empties {tables}; ALTER it SET LOGGED"))),
        (!holds("autovacuum")?).then(|| (Warning, "autovacuum is off, so the table of claims grows".into())),
        text("old_snapshot")?.map(|snapshot| {
            (
                Warning,
                format!(
                    "{snapshot}; until it ends, released claims stay in the table and slow busy locks down"
                ),
            )
        }),
    ];
    Ok(found.into_iter().flatten().map(|(severity, message)| Finding::new(severity, message)).collect())
}

/// Compares the standbys with what the config declares.
fn standbys(facts: Option<&Row>, failover: Option<Failover>) -> Result<Option<Finding>> {
    let count = |name| column::<i64>(facts, name);
    let (all, hidden, lagging) = (count("standbys")?, count("hidden_standbys")?, count("lagging_standbys")?);
    let waits = column(facts, "waits_for_standbys")?;
    let (severity, message) = match failover {
        _ if waits && all == 0 => {
            (Severity::Error, "commits wait for a synchronous standby, and none is connected".to_owned())
        }
        None => (Note, "the store is not CP until `failover` is \"none\" or \"synchronous\"".into()),
        Some(Failover::None) if all > 0 => {
            (Warning, format!("failover = \"none\", but {all} standby servers follow; never promote one"))
        }
        Some(Failover::Synchronous) if !waits => (
            Warning,
            "failover = \"synchronous\", but synchronous_standby_names is empty, so any standby can lack a grant".into(),
        ),
        Some(Failover::Synchronous) if lagging > 0 => (
            Warning,
            format!("failover = \"synchronous\", but {lagging} of {all} standby servers can lack a commit; never promote one that does"),
        ),
        Some(Failover::Synchronous) if hidden > 1 => (
            Unknown,
            format!("which of {all} standby servers are synchronous shows only to the role pg_read_all_stats"),
        ),
        Some(_) => return Ok(None),
    };
    Ok(Some(Finding::new(severity, message)))
}

async fn wake_ups(store: &Store) -> Option<Finding> {
    let polls = "so waiters poll, and a hand-over can take half a second";
    let advice = "behind a pooler, name the server itself in listen_endpoints";
    match store.listener.open().await {
        Ok(Some(_)) => None,
        Ok(None) => Some(Finding::new(Warning, format!("no notification arrives, {polls}; {advice}"))),
        Err(cause) => Some(Finding::new(Warning, format!("cannot listen ({cause}), {polls}"))),
    }
}

/// Which server an address leads to.
struct Server {
    endpoint: String,
    /// What a primary and its standbys have in common, if it may be read.
    system: Option<i64>,
    /// If it is a primary, when it was started. That tells two apart.
    primary: Option<String>,
}

/// Asks every address of every endpoint whose member it is.
async fn endpoints(store: &Store) -> Vec<Finding> {
    let (mut findings, mut servers) = (Vec::new(), Vec::new());
    let endpoints = &store.settings.endpoints;
    for (endpoint, found) in endpoints.iter().zip(join_all(endpoints.iter().map(|it| visit(store, it))).await)
    {
        match found {
            Ok(found) => servers.extend(found),
            Err(cause) => {
                findings.push(Finding::new(Unknown, format!("{endpoint} could not be asked: {cause}")))
            }
        }
    }
    let systems: BTreeSet<_> = servers.iter().map(|server| server.system).collect();
    let primaries: BTreeSet<_> = servers.iter().filter_map(|server| server.primary.as_ref()).collect();
    let all = servers.iter().map(|server| &*server.endpoint).collect::<Vec<_>>().join(", ");
    if systems.iter().flatten().count() > 1 {
        let message = format!("{all} are not one deployment, so their locks do not exclude each other");
        findings.push(Finding::new(Severity::Error, message));
    } else if primaries.len() > 1 {
        let message =
            format!("{} primaries answer at {all}; stop the one that was replaced", primaries.len());
        findings.push(Finding::new(Severity::Error, message));
    } else if servers.len() > 1 && systems.contains(&None) {
        let message = format!("whether {all} are one deployment takes the right to call pg_control_system()");
        findings.push(Finding::new(Unknown, message));
    }
    findings
}

/// Fails only if none of the endpoint's addresses answers.
async fn visit(store: &Store, endpoint: &Endpoint) -> Result<Vec<Server>> {
    let (dialer, runtime) = (&store.pool.dialer, &store.runtime);
    let visits = Endpoints::resolve(endpoint, runtime, dialer.limit).await?.into_iter().map(|socket| {
        runtime.timeout(dialer.limit, async move {
            identify(endpoint, &dialer.dial(endpoint, socket, None).await?).await
        })
    });
    let mut visits = join_all(visits).await;
    if visits.iter().any(Result::is_ok) {
        visits.retain(Result::is_ok);
    }
    visits.into_iter().collect()
}

async fn identify(endpoint: &Endpoint, connection: &Connection) -> Result<Server> {
    let is_standby = connection.is_standby().await?;
    let started = connection
        .query("SELECT date_part('epoch', pg_postmaster_start_time())::text AS started", &[])
        .await?;
    let system = connection.query("SELECT system_identifier FROM pg_control_system()", &[]).await;
    Ok(Server {
        endpoint: endpoint.to_string(),
        system: system.ok().and_then(|rows| column(rows.first(), "system_identifier").ok()),
        primary: (!is_standby).then_some(column(started.first(), "started")?),
    })
}
