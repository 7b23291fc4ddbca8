//! A replica's time in the fleet: it joins the roster, works on its share, and leaves.

use std::future::pending;
use std::time::Duration;

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::share::Share;
use crate::backend::ClaimId;
use crate::service::backoff::Backoff;
use crate::service::replica::{Duty, Replica};
use crate::service::term::{Term, WorkOutput};
use crate::{Guard, Result};

/// The pauses between looks at replicas of another count grow to this.
const ADMISSION_PAUSE: Duration = Duration::from_millis(150);

pub(super) struct Member<'a, W> {
    pub(super) replica: &'a Replica,
    pub(super) count: u32,
    pub(super) work: Mutex<W>,
}

impl<W: FnMut(u32, Term) -> F, F: Future<Output: WorkOutput>> Duty for Member<'_, W> {
    /// Lasts until the client closes, or this replica loses its place on the roster or its claim to the count.
    async fn turn(&mut self) -> Result<Duration> {
        let replica = self.replica;
        let roster = format!("{}/members/{}", replica.name, self.count);
        let id = ClaimId::random().to_string();
        // Replicas that wait for another count to leave are on their roster already, and so start with fair shares.
        let seat = replica.request(&roster).shared().label(&id).acquire().await?;
        let admission = tokio::select! {
            biased;
            () = keep(replica, &seat, 1) => return Ok(Duration::ZERO),
            admission = admit(replica, self.count) => admission?,
        };

        let share = Share::new(replica, self.count, roster, id);
        let (grants, granted) = mpsc::unbounded_channel();
        let balancing = async {
            let expelled = async {
                let ended = tokio::select! {
                    biased;
                    () = keep(replica, &seat, 1) => Ok(()),
                    _ = admission.lost() => Ok(()),
                    error = share.balance(grants) => Err(error),
                };
                share.recall_all();
                ended
            };
            let ended = tokio::select! {
                biased;
                () = replica.client.closing() => Ok(()),
                ended = expelled => ended,
            };
            // The seat goes first, so that others take each partition as soon as its work has ended.
            let _ = seat.release().await;
            ended
        };
        let working = share.serve_all(granted, &self.work);
        let membership = async {
            // In a blocked runtime this must outlast every term, or another count could start beside one.
            let admitted = async {
                keep(replica, &admission, 2).await;
                pending().await
            };
            tokio::select! {
                biased;
                never = admitted => never,
                (ended, ()) = join(balancing, working) => ended,
            }
        };
        let ended = replica.while_held(&admission, membership).await.unwrap_or(Ok(()));
        let _ = admission.release().await;
        ended.map(|()| Duration::ZERO)
    }
}

/// Waits until no replica of another count may be working, and returns the claim that keeps those out.
async fn admit(replica: &Replica, count: u32) -> Result<Guard> {
    let name = format!("{}/count", replica.name);
    let own = count.to_string();
    let other_count = async || -> Result<_> {
        let claims = replica.client.inspect(&name).await?;
        Ok(claims.into_iter().filter_map(|claim| claim.label).find(|label| *label != own))
    };
    let mut backoff = Backoff::up_to(ADMISSION_PAUSE);
    let mut is_logged = false;
    loop {
        if let Some(other) = other_count().await? {
            replica.store_works();
            if !std::mem::replace(&mut is_logged, true) {
                let message =
                    format!("waiting with {own} partitions until the replicas with {other} have left");
                replica.log(
                    &replica.name,
                    move |name| tracing::warn!(target: "leasehold", lock = ?name, "{message}"),
                );
            }
        } else {
            // Each claims before it looks, so of two counts that come together at least one sees the other.
            let admission = replica.request(&name).shared().label(&own).acquire().await?;
            if other_count().await?.is_none() {
                return Ok(admission);
            }
            admission.release().await?;
        }
        replica.client.runtime().sleep(backoff.next_pause()).await;
    }
}

/// Resolves when the lock is lost. Under `must_progress` that happens if this is not polled for so many `times` the
/// limit: a replica whose runtime is blocked must leave the roster, or nobody would take the partitions that it loses.
async fn keep(replica: &Replica, guard: &Guard, times: u32) {
    let beating = async {
        let Some(limit) = replica.must_progress else { return pending().await };
        while guard.is_held() {
            guard.limit_hold(limit.saturating_mul(times));
            replica.client.runtime().sleep(limit / 4).await;
        }
    };
    tokio::select! {
        biased;
        _ = guard.lost() => {}
        () = beating => {}
    }
}
