//! Acquires and releases. Those that are waiting to be sent share a transaction.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use etcd_client::{Txn, TxnOp, TxnOpResponse, TxnResponse};
use futures_util::future::{join, join_all};
use leasehold_core::Result;
use leasehold_core::backend::kit::{Batcher, Carrier, Job, Window};
use leasehold_core::backend::{Claim, Limit, Placement, Record};

use crate::acquire::{self, Enqueue, Outcome};
use crate::error::{Cause, Failure, Reply};
use crate::layout::MAX_OPS;
use crate::lease::Lease;
use crate::namespace::Namespace;
use crate::{record, release};

/// Writes this client's claims.
pub(crate) struct Writer(Batcher<Transactions>);

impl Writer {
    pub fn new(namespace: Arc<Namespace>) -> Self {
        let window = Window::new(MAX_OPS, namespace.cluster.timeout);
        let runtime = namespace.runtime.clone();
        Self(Batcher::new(Transactions { namespace, scale: AtomicUsize::new(1) }, window, runtime))
    }

    pub async fn acquire(&self, claim: &Arc<Claim>, record: &Arc<Record>) -> Result<Placement> {
        match self.0.place(claim, Write { claim: claim.clone(), record: Some(record.clone()) }).await? {
            Written::Placed(placement) => Ok(placement),
            Written::Deleted(_) => Err(Failure::garbled().into()),
        }
    }

    pub async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        if !self.0.has_sent(claim) {
            return Ok(true);
        }
        let written = self.0.urgent(Write { claim: claim.clone(), record: None }).await;
        let written = written.inspect_err(|_| release::leave_to_sweep(&self.0.carrier().namespace, claim))?;
        Ok(matches!(written, Written::Deleted(true)))
    }
}

/// An acquire with the record that it expects, or else a release.
struct Write {
    claim: Arc<Claim>,
    record: Option<Arc<Record>>,
}

enum Written {
    Placed(Placement),
    Deleted(bool),
}

struct Transactions {
    namespace: Arc<Namespace>,
    /// What an operation weighs. It rises until batches fit the server's limits.
    scale: AtomicUsize,
}

type Jobs = Vec<Job<Transactions>>;

impl Carrier for Transactions {
    type Request = Write;
    type Reply = Written;

    fn weight(&self, Write { claim, record }: &Write) -> usize {
        // A put, a read, and perhaps the delete of an earlier key.
        let put = |_| 2 + self.namespace.claims.with(claim, |_| 1).unwrap_or(0);
        record.as_ref().map_or(1, put) * self.scale.load(Relaxed)
    }

    /// The puts of one transaction expect one record. They share its revision, which on one name only readers may.
    fn fits(&self, batch: &[Job<Self>], Write { claim, record }: &Write) -> bool {
        let expected = batch.iter().find_map(|job| job.request.record.as_ref());
        if expected.zip(record.as_ref()).is_some_and(|(expected, own)| expected != own) {
            return false;
        }
        batch
            .iter()
            .map(|job| &job.request)
            .filter(|other| self.namespace.layout.share_a_queue(other.claim.name(), claim.name()))
            .all(|other| {
                let are_readers = claim.limit().min(other.claim.limit()) == Limit::SHARED;
                other.claim.id() != claim.id() && (are_readers || record.is_none() || other.record.is_none())
            })
    }

    async fn carry(&self, batch: Jobs) -> Jobs {
        let (releases, acquires): (Jobs, Jobs) =
            batch.into_iter().partition(|job| job.request.record.is_none());
        let lanes = &self.namespace.lanes;
        if acquires.is_empty() {
            return self.commit(releases, acquires, None).await;
        } else if let Some(lease) = lanes.fresh(acquires.len()) {
            return self.commit(releases, acquires, Some(lease)).await;
        }
        // Releases need no lease, and do not wait for one.
        let acquired = async {
            match lanes.refresh(acquires.len()).await {
                Ok(lease) => {
                    self.commit(
                        Vec::new(),
                        acquires.into_iter().filter(Job::is_wanted).collect(),
                        Some(lease),
                    )
                    .await
                }
                Err(failure) => {
                    failure.answer_all(acquires);
                    Vec::new()
                }
            }
        };
        let (released, acquired) = Box::pin(join(self.commit(releases, Vec::new(), None), acquired)).await;
        released.into_iter().chain(acquired).collect()
    }
}

impl Transactions {
    /// Releases go first, so that the acquires behind them see the locks free. Returns the jobs to send again.
    async fn commit(&self, releases: Jobs, mut acquires: Jobs, lease: Option<Arc<Lease>>) -> Jobs {
        let namespace @ Namespace { cluster, layout, .. } = &*self.namespace;
        if acquires.is_empty() && releases.len() <= 1 {
            return self.release_singly(releases, Ok(false)).await;
        }
        let mut ops = Vec::new();
        let mut deletes = Vec::new();
        let mut enqueues = Vec::new();
        for job in releases {
            match release::begin(namespace, &job.request.claim) {
                Some(key) => {
                    ops.push(TxnOp::delete(&*key, None));
                    deletes.push(job);
                }
                None => job.answer(Ok(Written::Deleted(true))),
            }
        }
        if deletes.is_empty() && acquires.is_empty() {
            return Vec::new();
        }
        let reply = if let Some(lease) = &lease {
            // A claim that entered the queue under an old record would be seen there, and then lose its place.
            let expected = acquires
                .first()
                .and_then(|job| job.request.record.as_ref())
                .filter(|_| layout.mutex.is_none());
            let conditions =
                expected.map(|expected| record::is_unchanged(layout, expected)).unwrap_or_default();
            acquires.sort_by(|left, right| left.request.claim.name().cmp(right.request.claim.name()));
            let claims: Vec<_> = acquires.iter().map(|job| &*job.request.claim).collect();
            let names = claims.chunk_by(|left, right| left.name() == right.name());
            enqueues.extend(names.filter_map(|claims| Enqueue::draft(namespace, claims, lease, &mut ops)));
            lease.commit(cluster.timeout, conditions, ops).await
        } else {
            cluster.txn(cluster.timeout, &Txn::new().and_then(ops)).await
        };

        let (deleted, outcomes) = match reply.and_then(|reply| read(&reply, deletes.len(), &enqueues)) {
            Ok(answers) => answers,
            Err(failure) => return self.recover(deletes, acquires, failure).await,
        };
        for (job, deleted) in deletes.into_iter().zip(deleted) {
            let existed = release::end(namespace, &job.request.claim, Ok(deleted));
            job.answer(existed.map(Written::Deleted));
        }
        for (job, outcome) in acquires.into_iter().zip(outcomes) {
            let placement = acquire::end(namespace, &job.request.claim, outcome);
            job.answer(placement.map(Written::Placed));
        }
        Vec::new()
    }

    /// After a transaction that failed. Returns the jobs to send again.
    async fn recover(&self, deletes: Jobs, acquires: Jobs, failure: Failure) -> Jobs {
        for job in deletes.iter().chain(&acquires) {
            self.namespace.claims.settle(&job.request.claim, Some(&failure));
        }
        if failure.cause == Cause::Stale {
            for job in acquires {
                self.namespace.claims.forget_if_absent(&job.request.claim);
                job.answer(Ok(Written::Placed(Placement::Stale)));
            }
            return deletes;
        }
        let is_divisible = failure.cause == Cause::TooLarge && deletes.len() + acquires.len() > 1;
        if is_divisible {
            self.scale.fetch_max(2 * MAX_OPS / (deletes.len() + 2 * acquires.len()), Relaxed);
        }
        if is_divisible || failure.needs_new_lease() {
            return deletes.into_iter().chain(acquires).collect();
        }
        failure.answer_all(acquires);
        // A release must not fail for what else was in its transaction.
        if matches!(failure.cause, Cause::Full | Cause::Permission) {
            return self.release_singly(deletes, Err(failure.error)).await;
        }
        failure.answer_all(deletes);
        Vec::new()
    }

    /// `if_absent` is the answer for a key that is not found, which a transaction before may have deleted.
    async fn release_singly(&self, releases: Jobs, if_absent: Result<bool>) -> Jobs {
        let deletes = releases.into_iter().map(|job| async {
            let existed = release::alone(&self.namespace, &job.request.claim).await;
            let existed = existed.and_then(|existed| if existed { Ok(true) } else { if_absent.clone() });
            job.answer(existed.map(Written::Deleted));
        });
        join_all(deletes).await;
        Vec::new()
    }
}

/// What the server said to each release, and to each acquire.
fn read(reply: &TxnResponse, deletes: usize, enqueues: &[Enqueue]) -> Reply<(Vec<bool>, Vec<Outcome>)> {
    let revision = reply.header().ok_or_else(Failure::garbled)?.revision();
    let mut parts = reply.op_responses().into_iter();
    let deleted = (0..deletes).map(|_| match parts.next() {
        Some(TxnOpResponse::Delete(reply)) => Ok(reply.deleted() > 0),
        _ => Err(Failure::garbled()),
    });
    let deleted = deleted.collect::<Reply<_>>()?;
    let mut outcomes = Vec::new();
    for enqueue in enqueues {
        outcomes.extend(enqueue.read(revision, &mut parts)?);
    }
    Ok((deleted, outcomes))
}
