//! `leasehold check`: the state of each store and route, and whether a deploy may go on.

use leasehold::{
    Config, ErrorKind, Finding, Guarantees, MovePhase, Report, RouteReport, Severity, StoreReport,
};
use serde_json::{Value, json};

use crate::failure::{Failure, Result, status};
use crate::output::{self, count};
use crate::stores::{Stores, describe_namespace};

pub async fn check(stores: Result<&Stores>, json: bool) -> Result<u8> {
    let examined = async {
        let stores = stores?;
        let report = stores.with_client(async |locks| Ok(locks.check().await)).await?;
        Ok((&stores.config, report))
    };
    let examined: Result<_> = examined.await;
    let verdict = examined.as_ref().map_err(Failure::clone).and_then(|(_, report)| judge(report));
    if json {
        output::print_json(&to_json(examined.as_ref().ok(), &verdict))?;
    } else if let Ok((config, report)) = &examined {
        let stores = report.stores.iter().flat_map(|store| describe_store(config, store));
        let last = verdict.iter().map(|&warnings| format!("ok, with {}", count(warnings, "warning")));
        let lines = stores.chain(report.routes.iter().flat_map(describe_route)).chain(last);
        output::print(lines.map(|line| output::line(line) + "\n").collect::<String>())?;
    }
    verdict.map(|_| 0)
}

/// The number of warnings, if there is nothing worse.
fn judge(report: &Report) -> Result<usize> {
    // The findings of a store that has denied access only spell out the rights that are missing.
    let is_denied =
        |store: &&StoreReport| store.error.as_ref().is_some_and(|it| it.kind() == ErrorKind::Denied);
    let of_stores = report.stores.iter().filter(|store| !is_denied(store)).flat_map(|store| &store.findings);
    let findings = of_stores.chain(report.routes.iter().flat_map(|route| &route.findings));
    let errors = findings.clone().filter(|finding| finding.severity >= Severity::Error);
    let unusable = report.stores.iter().filter_map(|store| store.error.clone()).map(Failure::from);
    let faults = errors.map(|finding| Failure::new(status::CONFIG, &finding.message)).chain(unusable);
    // The highest status wins, so that 69, which invites a retry, means that nothing else was found.
    match faults.max_by_key(|failure| failure.status) {
        Some(worst) => Err(worst),
        None => Ok(findings.filter(|finding| finding.severity == Severity::Warning).count()),
    }
}

fn describe_store(config: &Config, store: &StoreReport) -> Vec<String> {
    let backend = config.backend(&store.name).unwrap_or_default();
    let mut lines = vec![format!("store {:?} ({backend})", store.name)];
    lines.push(field("namespace", describe_namespace(config, &store.name)));
    match &store.error {
        Some(error) => lines.push(field("error", error)),
        None => {
            let known = |value: Option<String>| value.unwrap_or_else(|| "unknown".into());
            let latency = store.latency.map(|latency| format!("{:.2} ms", latency.as_secs_f64() * 1e3));
            lines.push(field("version", known(store.version.clone())));
            lines.push(field("latency", known(latency)));
            lines.push(field(
                "granted ttl",
                known(store.granted_ttl.map(|ttl| output::span(ttl).to_string())),
            ));
        }
    }
    lines.push(field("guarantees", describe_guarantees(store.guarantees)));
    lines.extend(store.findings.iter().map(describe_finding));
    lines
}

fn describe_guarantees(guarantees: Guarantees) -> String {
    let consistency = if guarantees.is_cp() { "CP" } else { "best effort" };
    let order = if guarantees.fair { "fair" } else { "unfair" };
    let shared = if guarantees.shared { ", shared" } else { "" };
    let permits = if guarantees.permits { ", permits" } else { "" };
    format!("{consistency}, {order}; exclusive{shared}{permits}")
}

fn describe_route(route: &RouteReport) -> Vec<String> {
    let mut lines = vec![format!("route {:?} -> store {:?}", route.prefix, route.store)];
    lines.extend(
        route.from.iter().map(|old| field("move", format_args!("{}, from store {old:?}", phase(route)))),
    );
    lines.extend(route.findings.iter().map(describe_finding));
    lines
}

fn describe_finding(finding: &Finding) -> String {
    field(severity(finding), &finding.message)
}

fn field(key: &str, value: impl std::fmt::Display) -> String {
    format!("  {key:<13}{value}")
}

fn phase(route: &RouteReport) -> &'static str {
    match route.phase {
        Some(MovePhase::NotStarted) => "not started",
        Some(MovePhase::Open) => "open",
        Some(MovePhase::CuttingOver) => "cutting over",
        Some(MovePhase::Closed) => "closed",
        Some(MovePhase::Abandoned) => "abandoned",
        _ => "unknown",
    }
}

fn severity(finding: &Finding) -> &'static str {
    match finding.severity {
        Severity::Note => "note",
        Severity::Unknown => "unknown",
        Severity::Warning => "warning",
        _ => "error",
    }
}

/// A config that did not load has no stores and no routes.
fn to_json(examined: Option<&(&Config, Report)>, verdict: &Result<usize>) -> Value {
    let findings = |findings: &[Finding]| -> Value {
        findings
            .iter()
            .map(|finding| json!({"severity": severity(finding), "message": finding.message}))
            .collect()
    };
    let store = |config: &Config, store: &StoreReport| {
        let Guarantees { fair, shared, permits, .. } = store.guarantees;
        json!({
            "name": store.name,
            "backend": config.backend(&store.name),
            "namespace": config.namespace(&store.name),
            "key_prefix": config.key_prefix(&store.name),
            "error": store.error.as_ref().map(|error| json!({"kind": error.kind().as_str(), "message": error.to_string()})),
            "version": store.version,
            "latency_ms": store.latency.map(|latency| latency.as_secs_f64() * 1e3),
            "granted_ttl_ms": store.granted_ttl.map(|ttl| ttl.as_millis()),
            "guarantees": {"cp": store.guarantees.is_cp(), "fair": fair, "shared": shared, "permits": permits},
            "findings": findings(&store.findings),
        })
    };
    let route = |route: &RouteReport| {
        json!({
            "prefix": route.prefix,
            "store": route.store,
            "from": route.from,
            "phase": route.from.as_ref().map(|_| phase(route).replace(' ', "_")),
            "findings": findings(&route.findings),
        })
    };
    let stores =
        examined.iter().flat_map(|(config, report)| report.stores.iter().map(|it| store(config, it)));
    let failure = verdict.as_ref().err();
    json!({
        "ok": failure.is_none(),
        "status": failure.map_or(0, |failure| failure.status),
        "error": failure.map(|failure| &failure.message),
        "stores": Value::from_iter(stores),
        "routes": Value::from_iter(examined.iter().flat_map(|(_, report)| &report.routes).map(route)),
    })
}
