//! Proves that a session lives, and learns which of its nodes exist. That takes two requests, however many they are.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join};
use leasehold_core::backend::{Claim, ClaimId, Moment, Schedule};
use leasehold_core::{ErrorKind, Result};
use zookeeper_client::Client;

use crate::connection::{Link, Session};
use crate::ensemble::Ensemble;
use crate::error::translate;

/// A lease counts from five heartbeats before the one that proves it. At this rate a claim always has half
/// a TTL left, which covers an outage of a quarter and the reconnect.
pub const RENEWALS_PER_TTL: u32 = 15;

/// What a heartbeat has shown.
pub struct Heartbeat {
    /// From when the session's timeout certainly counts.
    since: Moment,
    /// The claims whose nodes exist.
    present: HashSet<ClaimId>,
}

pub fn schedule() -> Schedule {
    let mut schedule = Schedule::default();
    schedule.renewals_per_ttl = RENEWALS_PER_TTL;
    schedule
}

pub async fn renew(ensemble: &Ensemble, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
    ensemble.claims.forget_lapsed(ensemble.runtime.now());
    ensemble.sessions.trim();
    let mut by_session: Vec<(Arc<Session>, Vec<&Claim>)> = Vec::new();
    for claim in claims {
        // A claim that is not in the table has been released meanwhile.
        let Some((session, _)) = ensemble.claims.find(claim.id()) else { continue };
        match by_session.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &session)) {
            Some((_, its_claims)) => its_claims.push(claim),
            None => by_session.push((session, vec![claim])),
        }
    }
    let renewals =
        by_session.iter().map(|(session, claims)| renew_session(ensemble, session, claims, timeout));
    join_all(renewals.collect::<Vec<_>>()).await.into_iter().collect()
}

async fn renew_session(
    ensemble: &Ensemble,
    session: &Arc<Session>,
    claims: &[&Claim],
    timeout: Duration,
) -> Result<()> {
    let Some(link) = ensemble.runtime.timeout(timeout, session.link()).await? else {
        // After an ordinary expiry their leases have ended already, and then this is no sign of lost data.
        for claim in claims {
            claim.mark_removed();
        }
        return Ok(());
    };
    let Heartbeat { since, present } = heartbeat(ensemble, session, &link, timeout).await?;
    for claim in claims {
        if present.contains(&claim.id()) {
            ensemble.claims.confirm(claim, since, link.ttl());
        } else if ensemble.claims.find(claim.id()).is_some() {
            claim.mark_removed();
        }
    }
    Ok(())
}

/// A transaction through a quorum, and a list of the session's nodes right behind it. Neither waits for a batch.
///
/// Deletes the session's nodes that belong to no claim, which it would keep for ever.
pub async fn heartbeat(
    ensemble: &Ensemble,
    session: &Arc<Session>,
    link: &Link,
    timeout: Duration,
) -> Result<Heartbeat> {
    let Ensemble { layout, claims, runtime, .. } = ensemble;
    let sent = runtime.now();
    link.lease.lock().last_heartbeat = sent;
    // Each queues its request when it is first polled, and they are polled in this order.
    let list = async { link.ask(&layout.locks, Client::list_ephemerals).await };
    let answers = try_join(reach_quorum(ensemble, link), list);
    let ((), paths) = link.within(timeout, answers).await.map_err(translate)??;
    let now = runtime.now();
    let mut present = HashSet::new();
    for path in paths.unwrap_or_default() {
        let Some((id, number)) = (layout.identify)(&path) else { continue };
        if claims.owns(session, id, number, now) {
            present.insert(id);
        } else {
            // The request is sent although nobody awaits it. If it fails, the next heartbeat repeats it.
            drop(link.client.delete(&path, None));
        }
    }
    Ok(Heartbeat { since: link.lease.lock().proven_by(sent), present })
}

/// A client that takes locks follows the ensemble's [history](crate::history) by it. One that only lists changes nothing.
async fn reach_quorum(ensemble: &Ensemble, link: &Link) -> Result<()> {
    let Ensemble { layout, history, .. } = ensemble;
    let seen = history.seen();
    if !seen.is_empty() {
        match link.touch(&layout.locks).await {
            Ok(Some(stat)) => {
                history.observe(seen, stat);
                return Ok(());
            }
            // Keeping a lock takes only the right to read.
            Err(error) if error.kind() == ErrorKind::Denied => {}
            other => return other.map(drop),
        }
    }
    link.check(&layout.root).await.map(drop)
}
