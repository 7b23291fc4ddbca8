//! What `check` says of the servers.

use std::collections::BTreeSet;

use leasehold_core::Result;
use leasehold_core::backend::Severity::{self, Note, Unknown, Warning};
use leasehold_core::backend::{ClaimId, Diagnosis, Finding};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::connection::{Access, Pool, Request};
use crate::error::{INSTALL, column, only_row};
use crate::layout::Tables;
use crate::options::Failover;
use crate::store::Store;
use crate::survey::survey;

pub(crate) async fn diagnose(store: &Store) -> Result<Diagnosis> {
    let tables = store.pool.tables(store.settings.request_timeout).await?;
    let schema = tables.as_ref().map(|tables| &tables.schema);
    let parameters = [(&schema as _, Type::TEXT), (&store.dialer.lock_schema() as _, Type::TEXT)];
    let facts = only_row(store.run(Access::Server, include_str!("diagnose.sql"), &parameters).await?)?;

    let mut diagnosis = Diagnosis::default();
    diagnosis.version = Some(format!("PostgreSQL {}", column::<&str>(&facts, "version")?));
    // A scratch lock would make the tables, and they would belong to whoever runs the check.
    diagnosis.untouched = tables.is_none();
    diagnosis.findings = layout(&facts, tables.as_ref())?;
    diagnosis.findings.extend(server(&facts)?);
    diagnosis.findings.extend(standbys(&facts, store.failover)?);
    diagnosis.findings.extend(wake_ups(store).await);
    diagnosis.findings.extend(endpoints(store).await);
    Ok(diagnosis)
}

fn layout(facts: &Row, tables: Option<&Tables>) -> Result<Vec<Finding>> {
    let text = |name| column::<Option<&str>>(facts, name);
    let mut findings = Vec::new();
    if let Some(schemas) = text("fences")? {
        let message = format!(
            "there is a fence in each of the schemas {schemas}, and one admits the tokens that another refuses; `leasehold sql fence` says how to merge them"
        );
        findings.push(Finding::new(Severity::Error, message));
    }
    let Some(tables) = tables else {
        findings.push(match column(facts, "may_create")? {
            true => Finding::new(Note, "the tables will be made at the first lock"),
            false => Finding::new(
                Severity::Error,
                format!("there are no tables, and this login may make none; {INSTALL}"),
            ),
        });
        return Ok(findings);
    };
    let place = format!(
        "locks are kept in database {}, schema {}",
        column::<&str>(facts, "database")?,
        tables.schema
    );
    findings.push(Finding::new(Note, place));
    if let Some(rights) = text("missing_rights")? {
        findings.push(Finding::new(Severity::Error, format!("this login lacks {rights}")));
    }
    if let Some(indexes) = text("missing_indexes")? {
        let message = format!(
            "the index {indexes} is missing or invalid, so locks fail or read whole tables; make it as `leasehold sql postgres` prints it"
        );
        findings.push(Finding::new(Severity::Error, message));
    }
    if tables.is_outdated() && !tables.may_update {
        let message = "the procedures are those of an earlier release, and lack its successors' fixes; have their owner run what `leasehold sql postgres` prints";
        findings.push(Finding::new(Warning, message));
    }
    if let Some(unlogged) = text("unlogged")? {
        findings.push(Finding::new(Warning, format!("a crash empties {unlogged}; ALTER it SET LOGGED")));
    }
    Ok(findings)
}

fn server(facts: &Row) -> Result<Vec<Finding>> {
    let mut warnings = Vec::new();
    if !column::<bool>(facts, "fsync")? {
        warnings.push("fsync is off, so a power cut can lose a grant; turn it on".to_owned());
    }
    if !column::<bool>(facts, "autovacuum")? {
        warnings.push("autovacuum is off, so the table of claims grows".to_owned());
    }
    if let Some(snapshot) = column::<Option<&str>>(facts, "old_snapshot")? {
        warnings.push(format!(
            "{snapshot}; until it ends, released claims stay in the table and slow busy locks down"
        ));
    }
    Ok(warnings.into_iter().map(|message| Finding::new(Warning, message)).collect())
}

/// Compares the standbys with what the config declares.
fn standbys(facts: &Row, failover: Option<Failover>) -> Result<Option<Finding>> {
    let count = |name| column::<i64>(facts, name);
    let all = count("standbys")?;
    let hidden = count("hidden_standbys")?;
    let lagging = count("lagging_standbys")?;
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
    if store.runtime.timeout(store.settings.request_timeout, hears_a_test(store)).await.unwrap_or(false) {
        return None;
    }
    let message = "no notification arrives, so waiters poll, and a hand-over can take half a second; behind a pooler, \
                   name the server itself in listen_endpoints";
    Some(Finding::new(Warning, message))
}

async fn hears_a_test(store: &Store) -> Result<bool> {
    let _listening = store.listener.listen_for(ClaimId::random());
    if !store.listener.is_listening().await {
        return Ok(false);
    }
    let arrival = store.inbox.tested.notified();
    // From another session, because even behind a pooler a session can hear itself.
    let sender = Pool::new(store.dialer.clone(), &store.endpoints);
    let channel = [(&store.listener.channel as _, Type::TEXT)];
    sender
        .run(Request::new(Access::Server, "SELECT pg_notify($1, 'test')", &channel, store.dialer.limit))
        .await?;
    arrival.await;
    Ok(true)
}

/// Asks every address of every endpoint whose member it is.
async fn endpoints(store: &Store) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut servers = Vec::new();
    for (endpoint, found) in store.endpoints.iter().zip(survey(store, store.dialer.limit).await) {
        match found {
            Ok(found) => servers.extend(found),
            Err(cause) => {
                findings.push(Finding::new(Unknown, format!("{endpoint} could not be asked: {cause}")))
            }
        }
    }
    let systems: BTreeSet<_> = servers.iter().map(|server| server.system).collect();
    let primaries: BTreeSet<_> = servers.iter().filter_map(|server| server.primary).collect();
    let all = servers.iter().map(|server| server.endpoint.to_string()).collect::<Vec<_>>().join(", ");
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
