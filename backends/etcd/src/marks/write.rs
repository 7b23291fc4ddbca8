//! Sets the marks that are waiting in one transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use etcd_client::{Compare, PutOptions, Txn, TxnOp, TxnOpResponse};
use futures_util::future::join_all;
use leasehold_core::backend::kit::{Carrier, Job};
use leasehold_core::backend::{Claim, Moment};

use super::leases::{Granted, MarkLease, OpenLeases, lease_of, revoke_if_empty};
use crate::acquire::is_still_placed;
use crate::error::{Cause, Failure, Reply};
use crate::lease::is_unsealed;
use crate::namespace::Namespace;

/// A mark that is to last for `keep` from `asked`, if the store still has the claim.
pub(super) struct NewMark {
    pub claim: Arc<Claim>,
    pub details: String,
    pub asked: Moment,
    pub keep: Duration,
}

/// What became of a [`NewMark`].
enum Written {
    /// With the lease of the mark that it has replaced.
    Set(Option<MarkLease>),
    ClaimGone,
}

pub(super) struct Writes {
    namespace: Arc<Namespace>,
    leases: OpenLeases,
    /// The most marks in a transaction. It falls until they fit the server's limits.
    most: AtomicUsize,
}

impl Carrier for Writes {
    type Request = NewMark;
    type Reply = bool;

    /// A transaction cannot put one key twice.
    fn fits(&self, batch: &[Job<Self>], mark: &NewMark) -> bool {
        batch.len() < self.most.load(Relaxed)
            && batch.iter().all(|job| job.request.claim.name() != mark.claim.name())
    }

    async fn carry(&self, batch: Vec<Job<Self>>) -> Vec<Job<Self>> {
        let mut jobs = Vec::new();
        let mut conditions = Vec::new();
        for job in batch {
            match is_still_placed(&self.namespace, &job.request.claim) {
                Some((_, condition)) => {
                    jobs.push(job);
                    conditions.push(condition);
                }
                None => job.answer(Ok(false)),
            }
        }
        if jobs.is_empty() {
            return jobs;
        }
        let spans: Vec<_> = jobs.iter().map(|job| (job.request.asked, job.request.keep)).collect();
        let may_share = self.namespace.excludes_layout_1.load(Relaxed);
        let grants = match self.leases.assign(&self.namespace.cluster, &spans, may_share).await {
            Ok(grants) => grants,
            Err(failure) => {
                failure.answer_all(jobs);
                return Vec::new();
            }
        };
        let txn = self.draft(&jobs, conditions, &grants);
        match self.commit(&txn, jobs.len()).await {
            Ok(outcomes) => {
                self.revoke_empty(left_behind(&grants, &outcomes)).await;
                for (job, outcome) in jobs.into_iter().zip(outcomes) {
                    job.answer(Ok(matches!(outcome, Written::Set(_))));
                }
                Vec::new()
            }
            Err(failure) => self.recover(jobs, &grants, failure).await,
        }
    }
}

impl Writes {
    pub fn new(namespace: Arc<Namespace>) -> Self {
        Self { namespace, leases: OpenLeases::default(), most: AtomicUsize::new(usize::MAX) }
    }

    fn draft(&self, jobs: &[Job<Self>], conditions: Vec<Compare>, grants: &[Granted]) -> Txn {
        let layout = &self.namespace.layout;
        let mut puts = Vec::new();
        for ((job, condition), granted) in jobs.iter().zip(conditions).zip(grants) {
            let NewMark { claim, details, asked, keep } = &job.request;
            let value = granted.value(*asked, *keep, details).to_string();
            let options = PutOptions::new().with_lease(granted.lease.id).with_prev_key();
            let put = TxnOp::put(layout.mark(claim.name()), value, Some(options));
            puts.push(TxnOp::txn(Txn::new().when([condition]).and_then([put])));
        }
        let shared: BTreeSet<_> =
            grants.iter().map(|granted| granted.lease).filter(|lease| lease.is_shared).collect();
        let unsealed: Vec<_> = shared.iter().map(|lease| is_unsealed(layout, lease.id)).collect();
        Txn::new().when(unsealed).and_then(puts)
    }

    async fn commit(&self, txn: &Txn, count: usize) -> Reply<Vec<Written>> {
        let cluster = &self.namespace.cluster;
        let reply = cluster.txn(cluster.timeout, txn).await?;
        if !reply.succeeded() {
            return Err(Failure::new(Cause::LeaseOutdated, "the lease of a mark has been sealed"));
        }
        let read = |part| match part {
            TxnOpResponse::Txn(inner) => match inner.op_responses().first() {
                Some(TxnOpResponse::Put(put)) => Some(Written::Set(put.prev_key().and_then(lease_of))),
                _ => (!inner.succeeded()).then_some(Written::ClaimGone),
            },
            _ => None,
        };
        let outcomes: Option<Vec<_>> = reply.op_responses().into_iter().map(read).collect();
        outcomes.filter(|outcomes| outcomes.len() == count).ok_or_else(Failure::garbled)
    }

    /// After a transaction that failed. Returns the jobs to send again.
    async fn recover(&self, jobs: Vec<Job<Self>>, grants: &[Granted], failure: Failure) -> Vec<Job<Self>> {
        if failure.may_have_applied() {
            failure.answer_all(jobs);
            return Vec::new();
        }
        let leases: BTreeSet<_> = grants.iter().map(|granted| granted.lease).collect();
        self.leases.close(|lease| leases.contains(lease));
        self.revoke_empty(leases).await;
        if failure.cause == Cause::TooLarge && jobs.len() > 1 {
            self.most.fetch_min(jobs.len() / 2, Relaxed);
            jobs
        } else if failure.needs_new_lease() {
            jobs
        } else {
            failure.answer_all(jobs);
            Vec::new()
        }
    }

    async fn revoke_empty(&self, leases: BTreeSet<MarkLease>) {
        join_all(leases.into_iter().map(|lease| revoke_if_empty(&self.namespace.cluster, lease))).await;
    }
}

/// The leases that may be empty after a transaction: those of the marks that were replaced, and those that took none.
fn left_behind(grants: &[Granted], outcomes: &[Written]) -> BTreeSet<MarkLease> {
    let mut left = BTreeSet::new();
    let mut used = BTreeSet::new();
    for (granted, outcome) in grants.iter().zip(outcomes) {
        match outcome {
            Written::Set(replaced) => {
                used.insert(granted.lease);
                left.extend(*replaced);
            }
            Written::ClaimGone => {
                left.insert(granted.lease);
            }
        }
    }
    &left - &used
}
