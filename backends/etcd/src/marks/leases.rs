//! The leases that marks are on.
//!
//! The server ends only about 1,000 leases a second, and a dead holder's lease waits its turn among them. So marks that
//! end at about the same time share one. A mark has a lease of its own only where the namespace has layout 1: its
//! older clients revoke a mark's lease to clear the mark.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder};
use etcd_client::KeyValue;
use futures_util::future::{join, try_join_all};
use leasehold_core::backend::{Moment, StoreTime};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::value::{Value, unix_seconds};
use crate::connection::Cluster;
use crate::error::{Cause, Failure, Reply};
use crate::layout::MAX_OPS;
use crate::lease::{seal, whole_seconds};

/// For a user other than root, each put makes the server check every key of the lease, so those stay few.
const MARKS_PER_LEASE: usize = MAX_OPS;

/// A shared lease outlasts its first mark by a tenth, within these bounds, to have room for later ones.
const LEAST_SLACK: Duration = Duration::from_secs(1);
const MOST_SLACK: Duration = Duration::from_secs(30);

/// When the revocation of an empty lease is tried again.
const REVOKE_REPEATS: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(30);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MarkLease {
    pub id: i64,
    pub is_shared: bool,
}

/// A lease that this client has got for marks.
#[derive(Clone, Copy)]
pub(super) struct Granted {
    pub lease: MarkLease,
    ttl: Duration,
    /// From before the grant and the date were asked for.
    since: Moment,
    term: u64,
    date: u64,
}

impl Granted {
    /// The value of a mark on this lease, which lasts for `keep` from `asked`.
    pub fn value<'a>(&self, asked: Moment, keep: Duration, details: &'a str) -> Value<'a> {
        let offset = self.lease.is_shared.then(|| asked - self.since);
        Value { offset, length: keep, term: self.term, date: self.date, details }
    }

    /// Whether the lease outlasts such a mark, and not by much.
    fn suits(&self, asked: Moment, keep: Duration) -> bool {
        let spare = self.ttl.checked_sub((asked - self.since).saturating_add(keep));
        spare.is_some_and(|spare| spare <= 2 * slack(keep))
    }
}

fn slack(keep: Duration) -> Duration {
    (keep / 10).clamp(LEAST_SLACK, MOST_SLACK)
}

/// The shared leases that can take more marks, each with the number that it has.
#[derive(Default)]
pub(super) struct OpenLeases(Mutex<Vec<(Granted, usize)>>);

impl OpenLeases {
    /// A lease for each mark, which is given by when it was asked for and how long it lasts.
    pub async fn assign(
        &self,
        cluster: &Arc<Cluster>,
        marks: &[(Moment, Duration)],
        may_share: bool,
    ) -> Reply<Vec<Granted>> {
        let grants = Grants { cluster, since: cluster.runtime.now(), date: OnceCell::new() };
        if !may_share {
            return try_join_all(marks.iter().map(|(_, keep)| grants.grant(*keep, false))).await;
        }
        self.0
            .lock()
            .retain(|(open, count)| *count < MARKS_PER_LEASE && grants.since - open.since < MOST_SLACK);
        let mut assigned = Vec::new();
        for &(asked, keep) in marks {
            let granted = match self.take_place(asked, keep) {
                Some(granted) => granted,
                None => {
                    let granted = grants.grant(keep.saturating_add(slack(keep)), true).await?;
                    self.0.lock().push((granted, 1));
                    granted
                }
            };
            assigned.push(granted);
        }
        Ok(assigned)
    }

    fn take_place(&self, asked: Moment, keep: Duration) -> Option<Granted> {
        let mut open = self.0.lock();
        let (granted, count) = open
            .iter_mut()
            .find(|(granted, count)| *count < MARKS_PER_LEASE && granted.suits(asked, keep))?;
        *count += 1;
        Some(*granted)
    }

    /// Puts no more marks on these leases.
    pub fn close(&self, is_closed: impl Fn(&MarkLease) -> bool) {
        self.0.lock().retain(|(open, _)| !is_closed(&open.lease));
    }
}

/// The grants of one batch, which ask for the date only once.
struct Grants<'a> {
    cluster: &'a Arc<Cluster>,
    since: Moment,
    date: OnceCell<u64>,
}

impl Grants<'_> {
    async fn grant(&self, ttl: Duration, is_shared: bool) -> Reply<Granted> {
        let cluster = self.cluster;
        let seconds = whole_seconds(ttl);
        let grant = cluster.call(cluster.timeout, |to| async move {
            Ok(to.client.lease_client().grant(seconds, None).await?)
        });
        // A mark without a date is better than none.
        let date =
            self.date.get_or_init(|| async { cluster.time().await.ok().flatten().map_or(0, latest_second) });
        let (reply, date) = join(grant, date).await;
        let reply = reply?;
        Ok(Granted {
            lease: MarkLease { id: reply.id(), is_shared },
            ttl: Duration::from_secs(seconds.unsigned_abs()),
            since: self.since,
            term: reply.header().ok_or_else(Failure::garbled)?.raft_term(),
            date: *date,
        })
    }
}

/// The last second that the store's clock may have been in. An earlier one could end a mark early.
fn latest_second(time: StoreTime) -> u64 {
    unix_seconds(time.at + time.resolution - Duration::from_nanos(1))
}

/// The lease of a mark. Never that of a foreign key, which may carry anything.
pub(super) fn lease_of(entry: &KeyValue) -> Option<MarkLease> {
    Some(MarkLease { id: entry.lease(), is_shared: Value::of(entry)?.offset.is_some() })
}

/// Revokes a lease that a mark has left, unless others are on it. An empty lease would stay for its whole TTL, and for
/// ever if elections are more frequent than that.
pub(super) async fn revoke_if_empty(cluster: &Arc<Cluster>, lease: MarkLease) {
    if try_revoke_if_empty(cluster, lease).await {
        return;
    }
    // An outage may have come between the seal and the revocation, and nobody else knows of this lease.
    let later = cluster.clone();
    cluster.runtime.spawn(cluster.closed.clone().run_until_cancelled_owned(async move {
        for pause in REVOKE_REPEATS.build() {
            later.runtime.sleep(pause).await;
            if try_revoke_if_empty(&later, lease).await {
                return;
            }
        }
    }));
}

/// Returns whether another try would be of no use.
async fn try_revoke_if_empty(cluster: &Arc<Cluster>, lease: MarkLease) -> bool {
    let is_empty = if lease.is_shared { seal_if_empty(cluster, lease.id).await } else { Ok(true) };
    match is_empty {
        Ok(true) => cluster.revoke(cluster.timeout, lease.id).await,
        Ok(false) => true,
        Err(failure) => matches!(failure.cause, Cause::LeaseGone),
    }
}

/// Returns whether the lease has no mark and can get none.
async fn seal_if_empty(cluster: &Arc<Cluster>, id: i64) -> Reply<bool> {
    let seal_key = cluster.layout.seal(id);
    let listing = cluster.list_lease(cluster.timeout, id, true).await?;
    if listing.keys.iter().any(|key| *key != seal_key) {
        return Ok(false);
    }
    // Its client may be putting another mark on it. A listing that shows the seal shows every put that came before.
    seal(cluster, cluster.timeout, id).await?;
    Ok(cluster.list_lease(cluster.timeout, id, true).await?.keys == [seal_key])
}
