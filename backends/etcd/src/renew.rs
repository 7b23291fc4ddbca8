//! Renewal: keeps the leases alive, sees which claims still exist, and sweeps up keys without an owner. After a change
//! of leader it takes the claims to a new lease, where each key keeps its create revision, and so its place and token.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp, TxnOpResponse};
use futures_util::TryStreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use leasehold_core::backend::{Claim, Moment};
use leasehold_core::{Error, Result};
use prost::bytes::Bytes;

use crate::claims::Entry;
use crate::error::Cause;
use crate::layout::{Key, MAX_OPS};
use crate::lease::Lease;
use crate::namespace::Namespace;

/// How many single reads or deletes are under way at once. They are not sent as a txn, which a full database refuses.
const SINGLES: usize = 64;

/// How many lanes are seen to at once.
const LANES: usize = 16;

/// How many transactions are under way at once. More would only make each of them take longer.
const TRANSACTIONS: usize = 4;

/// A claim with its key, and that key's create revision.
type Placed<'a> = (&'a Claim, Key, i64);

/// One renewal, none of whose requests may take longer than `timeout`.
struct Round<'a> {
    namespace: &'a Namespace,
    timeout: Duration,
}

/// Takes three requests a lane however many claims there are, and one more for each key in doubt.
pub(crate) async fn renew(namespace: &Namespace, claims: &[Arc<Claim>], timeout: Duration) -> Result<()> {
    let Namespace { cluster, lanes, runtime, .. } = namespace;
    let round = &Round { namespace, timeout };
    let now = runtime.now();
    namespace.claims.abandon_overdue(now);
    // The first lane stays fresh between locks. Any other lapses without claims.
    let mut by_lane = BTreeMap::from([(0, (now + Duration::MAX, Vec::new()))]);
    for claim in claims {
        namespace.claims.with_live(claim, |entry| {
            let (until, claims) = by_lane.entry(entry.lease.lane).or_insert((entry.until, Vec::new()));
            *until = entry.until.min(*until);
            claims.push(&**claim);
        });
    }
    // The most pressing go first, as a round may not get through all.
    let mut by_lane = Vec::from_iter(&by_lane);
    by_lane.sort_by_key(|(_, (until, _))| *until);
    let renewal = async {
        round.for_each_in_time(LANES, by_lane, |(lane, (_, claims))| round.renew(*lane, claims)).await?;
        // An outdated lease stays until its end, and an orphan on it would block others for as long.
        let mut outdated = lanes.earlier(..);
        outdated.retain(|lease| lease.is_outdated() && lease.may_have_orphans());
        let sweep = |lease: Arc<Lease>| async move {
            round.sweep(&cluster.list_lease(timeout, lease.id, true).await?.keys).await
        };
        round.for_each_in_time(LANES, outdated, sweep).await
    };
    let (renewed, ()) = join(renewal, lanes.revoke_lapsed(timeout)).await;

    for claim in claims {
        if namespace.claims.with_live(claim, |entry| entry.lease.is_gone()) == Some(true) {
            claim.mark_removed();
        }
    }
    renewed
}

impl Round<'_> {
    /// The claims that `pick` chooses among those that are placed.
    fn placed<'a>(
        &self,
        claims: &[&'a Claim],
        mut pick: impl FnMut(&Claim, &mut Entry) -> bool,
    ) -> Vec<Placed<'a>> {
        let picked = claims.iter().filter_map(|claim| {
            self.namespace.claims.with_live(claim, |entry| {
                let revision = entry.place?.revision;
                pick(claim, entry).then(|| (*claim, entry.key.clone(), revision))
            })?
        });
        picked.collect()
    }

    async fn renew(&self, lane: usize, claims: &[&Claim]) -> Result<()> {
        let kept = self.keep_alive(lane, claims).await;
        kept.and(self.transfer(lane, claims).await)
    }

    async fn keep_alive(&self, lane: usize, claims: &[&Claim]) -> Result<()> {
        let Some(lease) = self.namespace.lanes.current(lane) else { return Ok(()) };
        let has_orphans = lease.may_have_orphans();
        let (sent, keys) = match lease.keep_alive(self.timeout, has_orphans || !claims.is_empty()).await {
            Err(failure) if failure.needs_new_lease() => return Ok(()),
            kept => kept?,
        };
        let listed: HashSet<&[u8]> = keys.iter().map(|key| &key[..]).collect();
        let in_doubt = self.placed(claims, |claim, entry| {
            let is_on_it = entry.lease.id == lease.id;
            let exists = entry.unanswered == 0 && listed.contains(&*entry.key);
            if is_on_it && exists {
                entry.confirm(claim, sent);
            }
            is_on_it && !exists
        });
        let checks =
            self.for_each_in_time(SINGLES, in_doubt.iter().collect(), |placed| self.check(placed, sent));
        let (checked, swept) = join(checks, self.sweep(if has_orphans { &keys } else { &[] })).await;
        checked.and(swept)
    }

    /// The leader's list may lag behind a write, and does not tell a key from one that was put again.
    async fn check(&self, (claim, key, revision): &Placed<'_>, sent: Moment) -> Result<()> {
        let reply = self.namespace.cluster.get(self.timeout, key, GetOptions::new().with_keys_only()).await?;
        let exists = reply.kvs().first().is_some_and(|found| found.create_revision() == *revision);
        self.namespace.claims.with_live(claim, |entry| match entry.place {
            Some(place) if place.revision == *revision && exists => entry.confirm(claim, sent),
            Some(place) if place.revision == *revision => claim.mark_removed(),
            _ => {}
        });
        Ok(())
    }

    /// Deletes those of this client's keys that have no owner.
    async fn sweep(&self, keys: &[Bytes]) -> Result<()> {
        let Namespace { cluster, claims, .. } = self.namespace;
        let orphans = keys.iter().filter(|key| claims.is_orphan(key)).collect();
        self.for_each_in_time(SINGLES, orphans, |key| async {
            Ok(cluster.delete(self.timeout, key).await.map(drop)?)
        })
        .await
    }

    /// Takes the claims off outdated leases. Without any, it makes no request.
    async fn transfer(&self, lane: usize, claims: &[&Claim]) -> Result<()> {
        let lanes = &self.namespace.lanes;
        let mut until = None;
        let stranded = self.placed(claims, |claim, entry| {
            let is_stranded = entry.lease.is_outdated() && claim.loss().is_none();
            until = until.max(is_stranded.then(|| entry.lease.end()));
            is_stranded
        });
        let Some(until) = until else { return Ok(()) };
        let lease = lanes.current_or_new(lane, self.timeout).await?;
        // A grant that was slow to return. Its next keepalive mends that.
        if until > lease.end() {
            return Err(Error::unavailable("the new lease would end before the old one"));
        }
        lanes.seal_earlier(lane, self.timeout).await?;
        // A key may arrive on the new lease after its claim has ended.
        lease.expect_orphans();
        self.for_each_in_time(TRANSACTIONS, stranded.chunks(MAX_OPS).collect(), |batch| {
            self.attach(&lease, batch)
        })
        .await
    }

    async fn attach(&self, lease: &Arc<Lease>, batch: &[Placed<'_>]) -> Result<()> {
        let puts = batch.iter().map(|(_, key, revision)| {
            let same = Compare::create_revision(&**key, CompareOp::Equal, *revision);
            let put =
                TxnOp::put(&**key, "", Some(PutOptions::new().with_lease(lease.id).with_ignore_value()));
            TxnOp::txn(Txn::new().when([same]).and_then([put]))
        });
        let reply = match lease.commit(self.timeout, Vec::new(), puts.collect()).await {
            Err(failure) if failure.cause == Cause::TooLarge && batch.len() > 1 => {
                for half in batch.chunks(batch.len().div_ceil(2)) {
                    Box::pin(self.attach(lease, half)).await?;
                }
                return Ok(());
            }
            reply => reply?,
        };
        let late = || Error::unavailable("the new lease ended before the claims were on it");
        let sent = lease.renewed().ok_or_else(late)?;
        for ((claim, key, _), answer) in batch.iter().zip(reply.op_responses()) {
            self.namespace.claims.with_live(claim, |entry| match answer {
                // The claim has been put anew meanwhile.
                _ if entry.key != *key => {}
                TxnOpResponse::Txn(put) if put.succeeded() => {
                    entry.lease = lease.clone();
                    entry.confirm(claim, sent);
                }
                _ => claim.mark_removed(),
            });
        }
        Ok(())
    }

    /// Makes a request for each item, `width` at a time. It starts none after `timeout`, so that the next keepalive is not held up.
    /// The next renewal goes on.
    async fn for_each_in_time<T, F: Future<Output = Result<()>>>(
        &self,
        width: usize,
        items: Vec<T>,
        request: impl Fn(T) -> F,
    ) -> Result<()> {
        let runtime = &self.namespace.runtime;
        let timeout = self.timeout;
        let end = runtime.now() + timeout;
        let mut under_way = FuturesUnordered::new();
        for item in items {
            if under_way.len() == width {
                under_way.try_next().await?;
            }
            if runtime.now() >= end {
                return Err(Error::unavailable(format_args!("not all keys were seen to within {timeout:?}")));
            }
            under_way.push(request(item));
        }
        under_way.try_collect().await
    }
}
