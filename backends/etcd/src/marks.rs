//! Marks. Each is a key on a lease of its own, which nobody renews.
//!
//! A new leader restarts every lease, so that a mark of 20 hours could outlast the next night. So a mark also has the
//! Raft term and the member's date of its making. In a later term, it ends by a member's date too.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{GetOptions, KeyValue, PutOptions, TxnOp};
use futures_util::future::{join, try_join_all};
use leasehold_core::Result;
use leasehold_core::backend::{Claim, Marks, Scan, StoredMark, async_trait, decode_name, encode_name};
use tokio::sync::OnceCell;

use crate::acquire::while_placed;
use crate::error::Failure;
use crate::layout::{after, foreign};
use crate::lease::{revoke, whole_seconds};
use crate::namespace::Namespace;

/// etcd tells the time left, and the date, in whole seconds. A mark may end that much late, and never early.
const SECOND: Duration = Duration::from_secs(1);

/// A mark's value.
struct Value<'a> {
    length: Duration,
    term: u64,
    /// In seconds of Unix time, or 0 if the member did not tell.
    date: u64,
    details: &'a str,
}

impl<'a> Value<'a> {
    fn read(text: &'a str) -> Option<Self> {
        let mut fields = text.splitn(4, ' ');
        let mut number = || fields.next()?.parse().ok();
        let (length, term, date) = (Duration::from_millis(number()?), number()?, number()?);
        Some(Self { length, term, date, details: fields.next()? })
    }
}

#[async_trait]
impl Marks for Namespace {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let (cluster, key) = (&self.cluster, self.key_of_mark(claim.name()));
        let earlier = self.lease_of_mark(&key).await?;
        let grant = cluster.call(cluster.timeout, |to| async move {
            Ok(to.client.lease_client().grant(whole_seconds(keep), None).await?)
        });
        let (lease, date) = join(grant, cluster.date()).await;
        let lease = lease?;
        let term = lease.header().ok_or_else(Failure::garbled)?.raft_term();
        let value = format!("{} {term} {} {details}", keep.as_millis(), date.unwrap_or(0));
        let put = |_: &[u8]| TxnOp::put(&*key, value, Some(PutOptions::new().with_lease(lease.id())));
        let is_set = while_placed(self, claim, put).await;
        // With frequent elections, an empty lease would never expire.
        if let Some(empty) = if matches!(is_set, Ok(true)) { earlier } else { Some(lease.id()) } {
            revoke(cluster, empty, cluster.timeout).await;
        }
        is_set
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        let (start, options) = match scan {
            Scan::Name(name) => (self.key_of_mark(name), GetOptions::new()),
            Scan::Prefix { prefix, cursor, size, .. } => {
                let page = GetOptions::new()
                    .with_range(after(&self.key_of_mark(prefix)))
                    .with_limit((*size).clamp(1, 1_000) as i64);
                (cursor.clone().unwrap_or_else(|| self.key_of_mark(prefix)), page)
            }
            other => return Err(other.unsupported()),
        };
        let reply = self.cluster.get(self.cluster.timeout, start.as_bytes(), options).await?;
        let (term, today) = (reply.header().ok_or_else(Failure::garbled)?.raft_term(), OnceCell::new());
        let marks =
            try_join_all(reply.kvs().iter().map(|entry| self.judge_mark(entry, term, &today))).await?;
        let next = reply
            .kvs()
            .last()
            .filter(|_| reply.more())
            .map(|last| String::from_utf8_lossy(last.key()).into_owned() + "\0");
        Ok((marks.into_iter().flatten().collect(), next))
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let (cluster, key) = (&self.cluster, self.key_of_mark(name));
        let (had_one, lease) =
            (!self.read(&Scan::Name(name.into())).await?.0.is_empty(), self.lease_of_mark(&key).await?);
        cluster.delete(cluster.timeout, key.as_bytes()).await?;
        if let Some(lease) = lease {
            revoke(cluster, lease, cluster.timeout).await;
        }
        Ok(had_one)
    }
}

impl Namespace {
    fn key_of_mark(&self, name: &str) -> String {
        [&self.layout.marks, &*encode_name(name)].concat()
    }

    /// Never that of a foreign key, which may carry others.
    async fn lease_of_mark(&self, key: &str) -> Result<Option<i64>> {
        let reply = self.cluster.get(self.cluster.timeout, key.as_bytes(), GetOptions::new()).await?;
        Ok(reply
            .kvs()
            .first()
            .filter(|it| it.value_str().ok().and_then(Value::read).is_some())
            .map(KeyValue::lease))
    }

    /// `None` if the mark has ended. `today` is asked for at most once, and only after an election.
    async fn judge_mark(
        &self,
        entry: &KeyValue,
        term: u64,
        today: &OnceCell<Option<u64>>,
    ) -> Result<Option<StoredMark>> {
        let cluster = &self.cluster;
        let name = entry.key_str().ok().and_then(|key| decode_name(key.strip_prefix(&self.layout.marks)?));
        let Some((name, value)) = name.zip(entry.value_str().ok().and_then(Value::read)) else {
            tracing::warn!(target: "leasehold", "{}", foreign(entry.key()));
            return Ok(None);
        };
        let lease = cluster
            .call(cluster.timeout, |to| async move {
                Ok(to.client.lease_client().time_to_live(entry.lease(), None).await?)
            })
            .await?;
        if lease.ttl() < 0 {
            return Ok(None);
        }
        let mut seconds = lease.granted_ttl().saturating_sub(lease.ttl()).try_into().unwrap_or(0);
        if term != value.term {
            match today.get_or_init(|| cluster.date()).await.filter(|_| value.date > 0) {
                Some(today) => seconds = today.saturating_sub(value.date).max(seconds),
                None => {
                    tracing::warn!(target: "leasehold", lock = name, "an election has restarted this mark's lease, and etcd tells no date, so it may last up to a period too long")
                }
            }
        }
        let left = value.length.saturating_sub(Duration::from_secs(seconds).saturating_sub(SECOND));
        if left.is_zero() {
            // With frequent elections, it would never expire.
            revoke(cluster, entry.lease(), cluster.timeout).await;
        }
        Ok((!left.is_zero()).then(|| StoredMark::new(name, value.details.into(), left)))
    }
}
