//! Putting claims in one name's queue, and what the reply means for each.

use std::sync::Arc;

use etcd_client::{
    Compare, CompareOp, GetOptions, PutOptions, SortOrder, SortTarget, Txn, TxnOp, TxnOpResponse,
};
use leasehold_core::backend::{Claim, Limit, Placement, granted_count};
use leasehold_core::{Error, Result};

use crate::claims::Place;
use crate::error::{Failure, Reply};
use crate::layout::{self, Key, limit_in};
use crate::lease::Lease;
use crate::namespace::Namespace;

/// The longest queue whose last keys are worth a read. etcd loads every key to find them.
const SHORT_QUEUE: usize = 64;

/// How the claims learn their places.
enum Form {
    /// The key is put only if the queue is empty, so that a failed try writes nothing.
    IfFree,
    /// The keys are the queue's last, so the queue's length and smallest limit decide.
    Last,
    /// The same for an exclusive claim, which also learns of the key directly ahead.
    Behind,
    /// A key may have been put before, with others since: the whole queue decides.
    Anywhere,
}

/// Where a put left its claim.
pub(crate) enum Outcome {
    Outside,
    Granted(Place),
    /// With the key directly ahead and its create revision, if they were read.
    Queued(Place, Option<(Key, i64)>),
}

impl Outcome {
    fn at(place: Place, is_granted: bool) -> Self {
        if is_granted { Self::Granted(place) } else { Self::Queued(place, None) }
    }
}

/// One name's part of a transaction: one claim, or several readers. Those share a revision, and stand in the order
/// of their keys.
pub(crate) struct Enqueue {
    form: Form,
    keys: Vec<Key>,
    /// How many operations come before the one that tells the places.
    writes: usize,
}

impl Enqueue {
    /// Adds its operations to `ops`.
    pub fn draft(
        namespace: &Namespace,
        claims: &[&Claim],
        lease: &Arc<Lease>,
        ops: &mut Vec<TxnOp>,
    ) -> Option<Self> {
        let first = claims.first()?;
        let before = ops.len();
        let queue = namespace.layout.queue(first.name());
        let mut puts = Vec::new();
        let mut are_new = true;
        for claim in claims {
            let assignment = namespace.claims.assign(claim, &queue, lease);
            ops.extend(assignment.replaces.map(|old| TxnOp::delete(&*old, None)));
            puts.push((assignment.key, layout::value(claim, claim.details())));
            are_new &= assignment.is_new;
        }
        let keys = puts.iter().map(|(key, _)| key.clone()).collect();
        puts.sort_unstable();
        let on_lease = PutOptions::new().with_lease(lease.id);
        let puts = puts.into_iter().map(|(key, value)| TxnOp::put(&*key, value, Some(on_lease.clone())));

        let whole = GetOptions::new().with_prefix();
        let is_exclusive = first.limit() == Limit::EXCLUSIVE;
        let (form, read) = if !are_new {
            // Putting a key again keeps its create revision, and so its place.
            (Form::Anywhere, whole.with_keys_only())
        } else if !is_exclusive {
            (Form::Last, whole.with_keys_only().with_limit(1))
        } else if first.waits() && namespace.claims.is_in_short_queue(&queue) {
            (
                Form::Behind,
                whole.with_keys_only().with_sort(SortTarget::Create, SortOrder::Descend).with_limit(2),
            )
        } else if first.waits() || ops.len() > before {
            (Form::Last, whole.with_count_only())
        } else {
            let empty = Compare::create_revision(queue, CompareOp::Equal, 0).with_prefix();
            ops.push(TxnOp::txn(Txn::new().when([empty]).and_then(Vec::from_iter(puts))));
            return Some(Self { form: Form::IfFree, keys, writes: 0 });
        };
        ops.extend(puts.chain([TxnOp::get(queue, Some(read))]));
        Some(Self { form, keys, writes: ops.len() - before - 1 })
    }

    /// Takes its part of the reply to a transaction at `revision`.
    pub fn read(
        &self,
        revision: i64,
        parts: &mut impl Iterator<Item = TxnOpResponse>,
    ) -> Reply<Vec<Outcome>> {
        let outcomes = match (&self.form, parts.nth(self.writes)) {
            (Form::IfFree, Some(TxnOpResponse::Txn(put))) => {
                let first = Outcome::Granted(Place { revision, length: Some(1) });
                Some(vec![if put.succeeded() { first } else { Outcome::Outside }])
            }
            (Form::Behind, Some(TxnOpResponse::Get(queue))) => {
                let place = Place { revision, length: usize::try_from(queue.count()).ok() };
                match queue.kvs() {
                    [_] => Some(vec![Outcome::Granted(place)]),
                    [_, ahead] => Some(vec![Outcome::Queued(
                        place,
                        Some((ahead.key().into(), ahead.create_revision())),
                    )]),
                    _ => None,
                }
            }
            (Form::Last, Some(TxnOpResponse::Get(queue))) => {
                let smallest = queue.kvs().first().map_or(Limit::EXCLUSIVE, |first| limit_in(first.key()));
                let outcome = |key: &Key| {
                    let behind = self.keys.iter().filter(|other| *other > key).count();
                    let length =
                        usize::try_from(queue.count()).ok()?.checked_sub(behind).filter(|it| *it > 0)?;
                    Some(Outcome::at(Place { revision, length: Some(length) }, length <= smallest.get()))
                };
                self.keys.iter().map(outcome).collect()
            }
            (Form::Anywhere, Some(TxnOpResponse::Get(mut queue))) => {
                let mut queue = queue.take_kvs();
                queue.sort_by_key(|entry| entry.create_revision());
                let granted = granted_count(queue.iter().map(|entry| limit_in(entry.key())));
                let outcome = |key: &Key| {
                    let (ahead, own) = queue.iter().enumerate().find(|(_, entry)| entry.key() == &**key)?;
                    Some(Outcome::at(
                        Place { revision: own.create_revision(), length: None },
                        ahead < granted,
                    ))
                };
                self.keys.iter().map(outcome).collect()
            }
            _ => None,
        };
        outcomes.ok_or_else(Failure::garbled)
    }
}

/// Notes where a put has left its claim.
pub(crate) fn end(
    Namespace { claims, .. }: &Namespace,
    claim: &Claim,
    outcome: Outcome,
) -> Result<Placement> {
    claims.settle(claim, None);
    let (place, is_granted) = match outcome {
        Outcome::Outside => {
            claims.forget(claim);
            return Ok(Placement::Busy);
        }
        Outcome::Granted(place) => (place, true),
        Outcome::Queued(place, ahead) => {
            if let Some((_, created)) =
                ahead.filter(|(key, _)| limit_in(key) == Limit::EXCLUSIVE && claims.owns(key))
            {
                claim.follows(created.cast_unsigned());
            }
            (place, false)
        }
    };
    let confirmed = claims.with(claim, |entry| {
        let sent = entry.lease.renewed()?;
        entry.place = Some(place);
        entry.confirm(claim, sent);
        if claim.limit() == Limit::EXCLUSIVE && place.length.is_some_and(|length| length <= SHORT_QUEUE) {
            claims.note_short_queue(&entry.key);
        }
        let sequence = place.revision.cast_unsigned();
        Some(if is_granted { Placement::Granted(sequence) } else { Placement::Queued(sequence) })
    });
    confirmed
        .flatten()
        .ok_or_else(|| Error::unavailable("the lease ran out before the claim was acknowledged"))
}

/// A claim's key, and the comparison that holds while the store has the claim. `None` if it is not placed.
pub(crate) fn is_still_placed(namespace: &Namespace, claim: &Claim) -> Option<(Key, Compare)> {
    let (key, place) = namespace.claims.with_live(claim, |entry| (entry.key.clone(), entry.place))?;
    let is_same = Compare::create_revision(&*key, CompareOp::Equal, place?.revision);
    Some((key, is_same))
}

pub(crate) async fn amend(namespace: &Namespace, claim: &Claim, details: &str) -> Result<()> {
    let Some((key, is_same)) = is_still_placed(namespace, claim) else { return Ok(()) };
    let put = TxnOp::put(&*key, layout::value(claim, details), Some(PutOptions::new().with_ignore_lease()));
    let cluster = &namespace.cluster;
    cluster.txn(cluster.timeout, &Txn::new().when([is_same]).and_then([put])).await?;
    Ok(())
}
