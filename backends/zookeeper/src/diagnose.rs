//! What an operator should know about the ensemble.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::{Diagnosis, Finding, Severity};
use zookeeper_client::{Acl, AuthId, Client};

use crate::connection::command;
use crate::ensemble::Ensemble;
use crate::members::{self, Member, Survey};
use crate::{record, session_task};

pub async fn diagnose(ensemble: &Arc<Ensemble>) -> Result<Diagnosis> {
    let layout = &ensemble.layout;
    let link = session_task::any_link(ensemble).await?;
    link.check(&layout.root).await?;
    record::require_chroot(layout, &link).await?;
    let acl = link.ask(&layout.root, Client::get_acl).await?;
    let Survey { members, unknown } = members::survey(ensemble, &link, Vec::new()).await?;
    let (status, settings) = tokio::join!(ask(ensemble, &members, "srvr"), ask(ensemble, &members, "conf"));
    let version = field(&status, "Zookeeper version:").and_then(|build| build.split(['-', ',']).next());
    let tick =
        field(&settings, "tickTime=").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);

    let mut diagnosis = Diagnosis::default();
    diagnosis.version = version.map(|version| format!("ZooKeeper {version}"));
    diagnosis.granted_ttl = Some(link.ttl());
    let findings = [
        version.is_none().then(|| unreadable("the server's version", "srvr")),
        clamped(ensemble.dialer.settings.ttl, link.ttl()),
        uneven(&members),
        match field(&status, "Mode:") {
            Some("standalone") => Some(Finding::new(
                Severity::Note,
                "the server is standalone, so locks are unavailable while it is down; run three members",
            )),
            _ => too_few_ticks(tick, link.ttl()),
        },
        acl.filter(|_| !admits_anyone(&link.acl)).and_then(|(acl, _)| open_to_all(&acl, &layout.root)),
    ];
    let unasked = unknown.iter().map(|cause| {
        Finding::new(
            Severity::Unknown,
            format!("it is unknown whether all endpoints are one ensemble: {cause}"),
        )
    });
    diagnosis.findings = findings.into_iter().flatten().chain(unasked).collect();
    Ok(diagnosis)
}

/// The reply to a four-letter command. One that fails tells as little as one that the server does not allow.
async fn ask(ensemble: &Ensemble, members: &[Member<'_>], command: &str) -> String {
    let Some(Member { endpoint, socket, .. }) = members.first() else { return String::new() };
    let reply = command::send(&ensemble.dialer.settings, endpoint, *socket, command);
    ensemble.runtime.timeout(ensemble.dialer.settings.request_timeout, reply).await.unwrap_or_default()
}

fn uneven(members: &[Member<'_>]) -> Option<Finding> {
    let (least, most) = members.iter().min_by_key(|it| it.ttl).zip(members.iter().max_by_key(|it| it.ttl))?;
    (least.ttl < most.ttl).then(|| {
        let message = format!(
            "{} grants a session timeout of {:?} and {} of {:?}, so a session of the second cannot move to the first; \
             give every member the same minSessionTimeout and maxSessionTimeout",
            least.endpoint, least.ttl, most.endpoint, most.ttl
        );
        Finding::new(Severity::Warning, message)
    })
}

fn field<'a>(reply: &'a str, label: &str) -> Option<&'a str> {
    reply.lines().find_map(|line| line.strip_prefix(label)).map(str::trim)
}

fn unreadable(what: &str, command: &str) -> Finding {
    Finding::new(
        Severity::Unknown,
        format!("{what} could not be read; add {command} to 4lw.commands.whitelist"),
    )
}

fn clamped(asked: Duration, granted: Duration) -> Option<Finding> {
    let (change, bound) = if granted < asked { ("raise", "max") } else { ("lower", "min") };
    (granted.as_millis() != asked.as_millis()).then(|| {
        let message = format!(
            "the server clamps the session timeout from {asked:?} to {granted:?}, and locks follow that; \
             change ttl, or {change} {bound}SessionTimeout on every member"
        );
        Finding::new(Severity::Warning, message)
    })
}

/// Deadlines on an ensemble count on a session of at least two ticks.
fn too_few_ticks(tick: Option<Duration>, granted: Duration) -> Option<Finding> {
    let Some(tick) = tick else {
        return Some(unreadable("tickTime, of which a session must last at least two,", "conf"));
    };
    (granted / 2 < tick).then(|| {
        let message = format!(
            "the session timeout of {granted:?} is under two ticks of {tick:?}, so the leader may free a lock \
             before its holder notices; raise ttl or minSessionTimeout"
        );
        Finding::new(Severity::Warning, message)
    })
}

fn admits_anyone(acl: &[Acl]) -> bool {
    acl.iter().any(|entry| *entry.auth_id() == AuthId::anyone())
}

fn open_to_all(acl: &[Acl], root: &str) -> Option<Finding> {
    admits_anyone(acl).then(|| {
        let message = format!(
            "{root} is open to anonymous clients although this client logs in; \
             restrict the ACL of every node from there down to the login"
        );
        Finding::new(Severity::Warning, message)
    })
}
