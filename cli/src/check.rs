//! `leasehold check`: the state of each store and route, and whether a deploy may go on.

use leasehold::{Config, Finding, Guarantees, Locks, MovePhase, Report, RouteReport, Severity, StoreReport};

use crate::failure::{Failure, Result, status};
use crate::output::{self, count};

pub async fn check(config: &Config, locks: &Locks) -> Result<u8> {
    let report = locks.check().await;
    let stores = report.stores.iter().flat_map(|store| describe_store(config, store));
    let lines = stores.chain(report.routes.iter().flat_map(describe_route));
    output::print(lines.map(|line| output::line(line) + "\n").collect::<String>())?;
    judge(&report)
}

fn describe_store(config: &Config, store: &StoreReport) -> Vec<String> {
    let backend = config.backend(&store.name).unwrap_or_default();
    let mut lines = vec![format!("store {:?} ({backend})", store.name)];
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
    if let Some(old) = &route.from {
        let phase = match route.phase {
            Some(MovePhase::NotStarted) => "not started",
            Some(MovePhase::Open) => "open",
            Some(MovePhase::CuttingOver) => "cutting over",
            Some(MovePhase::Closed) => "closed",
            Some(MovePhase::Abandoned) => "abandoned",
            _ => "unknown",
        };
        lines.push(field("move", format_args!("{phase}, from store {old:?}")));
    }
    lines.extend(route.findings.iter().map(describe_finding));
    lines
}

fn describe_finding(finding: &Finding) -> String {
    let severity = match finding.severity {
        Severity::Note => "note",
        Severity::Unknown => "unknown",
        Severity::Warning => "warning",
        _ => "error",
    };
    field(severity, &finding.message)
}

fn field(key: &str, value: impl std::fmt::Display) -> String {
    format!("  {key:<13}{value}")
}

fn judge(report: &Report) -> Result<u8> {
    let of_stores = report.stores.iter().flat_map(|store| &store.findings);
    let findings = of_stores.chain(report.routes.iter().flat_map(|route| &route.findings));
    let errors = findings.clone().filter(|finding| finding.severity >= Severity::Error);
    let unusable = report.stores.iter().filter_map(|store| store.error.clone()).map(Failure::from);
    let faults = errors.map(|finding| Failure::new(status::CONFIG, &finding.message)).chain(unusable);
    // The highest status wins, so that 69, which invites a retry, means that nothing else was found.
    if let Some(worst) = faults.max_by_key(|failure| failure.status) {
        return Err(worst);
    }
    let warnings = findings.filter(|finding| finding.severity == Severity::Warning).count();
    output::print(format!("ok, with {}\n", count(warnings, "warning")))?;
    Ok(0)
}
