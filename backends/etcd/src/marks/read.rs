//! Reads marks, and works out how long each still lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, KeyValue, ResponseHeader};
use futures_util::future::{join_all, try_join_all};
use leasehold_core::Result;
use leasehold_core::backend::kit::{Carrier, Job};
use leasehold_core::backend::{StoredMark, decode_name};

use super::value::{Value, unix_seconds};
use crate::connection::{Cluster, LeaseListing};
use crate::error::Failure;
use crate::layout::foreign;

/// Looks up the marks of several names in one request.
pub(super) struct Lookups(pub Arc<Cluster>);

impl Carrier for Lookups {
    type Request = String;
    type Reply = Option<StoredMark>;

    async fn carry(&self, batch: Vec<Job<Self>>) -> Vec<Job<Self>> {
        let keys: Vec<_> = batch.iter().map(|job| self.0.layout.mark(&job.request)).collect();
        let found = match self.0.get_each(&keys, GetOptions::new()).await {
            Ok((header, entries)) => live_marks(&self.0, Some(&header), &entries.concat()).await,
            Err(failure) => Err(failure.error),
        };
        for job in batch {
            let own = found.as_ref().map(|marks| marks.iter().find(|mark| mark.name == job.request).cloned());
            job.answer(own.map_err(Clone::clone));
        }
        Vec::new()
    }
}

/// Those of a reply's marks that have not ended. It takes one request for each of their leases, and one for the date if
/// there has been an election.
pub(super) async fn live_marks(
    cluster: &Arc<Cluster>,
    header: Option<&ResponseHeader>,
    entries: &[KeyValue],
) -> Result<Vec<StoredMark>> {
    let term = header.ok_or_else(Failure::garbled)?.raft_term();
    let marks: Vec<_> = entries.iter().filter_map(|entry| parse(cluster, entry)).collect();
    let ids: BTreeSet<_> = marks.iter().map(|(_, _, lease)| *lease).collect();
    let listings = try_join_all(ids.iter().map(|id| cluster.list_lease(cluster.timeout, *id, false))).await?;
    let leases: BTreeMap<_, _> = ids.into_iter().zip(listings).collect();
    let needs_date = marks.iter().any(|(_, value, _)| value.term != term && value.date > 0);
    let today =
        if needs_date { cluster.time().await.ok().flatten().map(|time| unix_seconds(time.at)) } else { None };

    let mut live = Vec::new();
    let mut overdue = BTreeSet::new();
    for (name, value, id) in marks {
        let Some(lease) = leases.get(&id).filter(|lease| lease.seconds >= 0) else { continue };
        let age = age_of(lease, &value, term, today).unwrap_or_else(|least| {
            tracing::warn!(target: "leasehold", lock = name, "an election has restarted this mark's lease, and etcd tells no date, so it may last up to a period too long");
            least
        });
        let left = value.left(age);
        if !left.is_zero() {
            live.push(StoredMark::new(name, value.details.into(), left));
        } else if value.offset.is_none() || age.as_secs() >= lease.granted.unsigned_abs() {
            overdue.insert(id);
        }
    }
    // Every mark on these has ended. With frequent elections they would never expire.
    join_all(overdue.into_iter().map(|id| cluster.revoke(cluster.timeout, id))).await;
    Ok(live)
}

/// A mark's name, value and lease.
fn parse<'a>(cluster: &Cluster, entry: &'a KeyValue) -> Option<(String, Value<'a>, i64)> {
    let name = entry.key_str().ok().and_then(|key| decode_name(key.strip_prefix(&cluster.layout.marks)?));
    let (Some(name), Some(value)) = (name, Value::of(entry)) else {
        tracing::warn!(target: "leasehold", "{}", foreign(entry.key()));
        return None;
    };
    Some((name, value, entry.lease()))
}

/// The least time since a mark's lease was granted. It is an `Err` if an election may have hidden some of it.
fn age_of(lease: &LeaseListing, value: &Value, term: u64, today: Option<u64>) -> Result<Duration, Duration> {
    // etcd tells both the time left and the date in whole seconds. So a mark may end a second late, and never early.
    let at_least = |seconds: u64| Duration::from_secs(seconds.saturating_sub(1));
    let by_lease = at_least(lease.granted.saturating_sub(lease.seconds).try_into().unwrap_or(0));
    match today {
        _ if value.term == term => Ok(by_lease),
        Some(today) if value.date > 0 => Ok(by_lease.max(at_least(today.saturating_sub(value.date)))),
        _ => Err(by_lease),
    }
}
