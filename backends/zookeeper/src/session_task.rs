//! The task that keeps a session connected and alive, until it expires or is stopped.

use std::future::pending;
use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::Remains;

use crate::connection::{Link, Reservation, Session};
use crate::ensemble::Ensemble;
use crate::members;
use crate::renew::{RENEWALS_PER_TTL, heartbeat};

/// Reserves room for a node of `size` bytes, in a new session if need be.
pub fn reserve(ensemble: &Arc<Ensemble>, size: usize) -> Result<Reservation> {
    ensemble.sessions.reserve(size, |session| run(ensemble.clone(), session))
}

/// A link of any session.
pub async fn any_link(ensemble: &Arc<Ensemble>) -> Result<Arc<Link>> {
    loop {
        let reservation = reserve(ensemble, 0)?;
        if let Some(link) = ensemble.sessions.link_of(&reservation.session).await? {
            return Ok(link);
        }
    }
}

async fn run(ensemble: Arc<Ensemble>, session: Arc<Session>) {
    let verify_endpoints = async {
        members::verify(&ensemble, &session).await;
        pending().await
    };
    let remains = tokio::select! {
        biased;
        remains = session.stopped() => remains,
        () = stay_connected(&ensemble, &session) => return,
        never = verify_endpoints => never,
    };
    let Some(link) = session.disconnect() else { return };
    if remains == Remains::Free {
        let patience = ensemble.dialer.patience(link.ttl());
        link.close(patience).await;
    } else {
        link.halt();
    }
}

/// Returns once the session has ended.
async fn stay_connected(ensemble: &Ensemble, session: &Arc<Session>) {
    let mut is_resumed = false;
    while !session.has_ended() {
        // The next attempt to connect begins with a pause.
        let Ok(Some(link)) = session.link().await else { continue };
        link.broken.run_until_cancelled(keep_alive(ensemble, session, &link, is_resumed)).await;
        session.leave(&link);
        is_resumed = true;
    }
    tracing::debug!(target: "leasehold", "a ZooKeeper session has ended");
    session.close_if_lapsed().await;
}

/// Sends heartbeats while no renewal does. That keeps a lease ready for the next claim, sweeps orphans, and finds a
/// silent link. It returns when the link is of no use, also for a denial, as the next may have a new password.
async fn keep_alive(ensemble: &Ensemble, session: &Arc<Session>, link: &Link, is_resumed: bool) {
    let runtime = &ensemble.runtime;
    let period = link.ttl() * 2 / RENEWALS_PER_TTL;
    let patience = ensemble.dialer.patience(link.ttl());
    if is_resumed {
        // Requests that were cut off may have left orphans, and a restored server has brought old nodes back. A denial
        // does not end the link yet, so that calls hear of it and not of an outage.
        let _ = heartbeat(ensemble, session, link, patience).await;
    }
    loop {
        let due = link.lease.lock().last_heartbeat + period - runtime.now();
        if !due.is_zero() {
            runtime.sleep(due).await;
        } else if !link.is_usable() || heartbeat(ensemble, session, link, patience).await.is_err() {
            return;
        }
    }
}
