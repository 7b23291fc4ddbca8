//! Proves that a session lives, and learns which of its nodes exist. That takes two requests, however many they are.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join};
use leasehold_core::Result;
use leasehold_core::backend::{Claim, ClaimId, Moment, Schedule};
use zookeeper_client::Client;

use crate::connection::{Link, Session};
use crate::ensemble::Ensemble;
use crate::error::translate;

/// A lease counts from five heartbeats before the one that proves it. At this rate a claim always has half
/// a TTL left, which covers an outage of a quarter and the reconnect.
pub const RENEWALS_PER_TTL: u32 = 15;

/// Callers may poll their own requests, which hold nothing that a renewal needs.
pub fn schedule() -> Schedule {
    let mut schedule = Schedule::default();
    schedule.renewals_per_ttl = RENEWALS_PER_TTL;
    schedule
}

pub async fn renew(ensemble: &Ensemble, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
    ensemble.claims.forget_lapsed(ensemble.runtime.now());
    ensemble.sessions.trim();
    let mut sessions = HashMap::new();
    for claim in claims {
        // A claim that is not in the table has been released meanwhile.
        if let Some((session, _)) = ensemble.claims.find(claim.id()) {
            sessions
                .entry(Arc::as_ptr(&session).addr())
                .or_insert_with(|| (session, Vec::new()))
                .1
                .push(claim);
        }
    }
    let renewals = sessions.into_values().map(async |(session, claims)| {
        let Some(link) = ensemble.runtime.timeout(timeout, session.link()).await? else {
            claims.iter().for_each(|claim| claim.mark_removed());
            return Ok(());
        };
        let (since, present) = beat(ensemble, &session, &link, timeout).await?;
        for claim in claims {
            if present.contains(&claim.id()) {
                ensemble.claims.confirm(claim, since, link.ttl());
            } else {
                claim.mark_removed();
            }
        }
        Ok(())
    });
    join_all(renewals.collect::<Vec<_>>()).await.into_iter().collect()
}

/// A heartbeat through a quorum, and a list of the session's nodes right behind it. Neither waits for a batch.
///
/// Returns from when the session's timeout counts, and the claims whose nodes exist. Deletes the session's other
/// nodes, which it would keep for ever.
pub async fn beat(
    ensemble: &Ensemble,
    session: &Arc<Session>,
    link: &Link,
    timeout: Duration,
) -> Result<(Moment, HashSet<ClaimId>)> {
    let Ensemble { layout, claims, runtime, .. } = ensemble;
    let sent = runtime.now();
    link.lease.lock().beaten = sent;
    let answers = try_join(link.check(&layout.root), link.ask(&layout.locks, Client::list_ephemerals));
    let (_, paths) = link.within(timeout, answers).await.map_err(translate)??;
    let (now, mut present) = (runtime.now(), HashSet::new());
    for path in paths.unwrap_or_default() {
        match (layout.identify)(&path).filter(|(id, number)| claims.owns(session, *id, *number, now)) {
            Some((id, _)) => present.extend([id]),
            // The request is sent although nobody awaits it. If it fails, the next beat repeats it.
            None => drop(link.client.delete(&path, None)),
        }
    }
    Ok((link.lease.lock().proven_by(sent), present))
}
