//! Sends the creates and deletes that are waiting as one transaction.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, join, join_all};
use futures_util::stream::FuturesUnordered;
use leasehold_core::Result;
use leasehold_core::backend::Limit;
use leasehold_core::backend::kit::{Batcher, Carrier, Job, Window};
use zookeeper_client::{Error as ZkError, MultiWriteResult};

use crate::change::{Change, Outcome};
use crate::connection::{Link, TxnResult, Write, last_stat};
use crate::ensemble::Ensemble;
use crate::history::Seen;
use crate::queue::{self, Queue};

/// A heartbeat waits behind the transactions that are under way, so they are few and small.
const MOST_UNDER_WAY: usize = 8;
const BATCH_BYTES: usize = 32 * 1024;

pub struct Transactions {
    pub ensemble: Arc<Ensemble>,
}

/// The jobs of one transaction, with those of one container next to each other.
type Batch = Vec<Job<Transactions>>;

/// The writes of a batch.
struct Transaction {
    writes: Vec<Write>,
    /// For each job, the index after its last write. Only a touch of the anchor may follow the last job's.
    ends: Vec<usize>,
}

impl Carrier for Transactions {
    type Request = Change;
    type Reply = Outcome;

    fn weight(&self, change: &Change) -> usize {
        3 * (change.container.len() + 100) + change.claim.details().len()
    }

    /// Claims of one transaction share a `czxid`, which on one name only readers may.
    fn fits(&self, batch: &[Job<Self>], change: &Change) -> bool {
        let reads = |change: &Change| change.claim.limit() == Limit::SHARED;
        batch.iter().map(|job| &job.request).all(|other| {
            let rivals = change.creates() && other.creates() && !(reads(change) && reads(other));
            Arc::ptr_eq(&change.link, &other.link) && !(rivals && change.container == other.container)
        })
    }

    async fn carry(&self, mut batch: Batch) -> Batch {
        batch.sort_by(|left, right| left.request.container.cmp(&right.request.container));
        for first in batch.chunk_by_mut(same_container).filter_map(<[_]>::first_mut) {
            first.request.guess(&self.ensemble);
        }
        let mut attempts = FuturesUnordered::from_iter([self.attempt(batch)]);
        while let Some(again) = attempts.next().await {
            attempts.extend(again.into_iter().map(|batch| self.attempt(batch)));
        }
        Vec::new()
    }
}

impl Transactions {
    pub fn batcher(ensemble: Arc<Ensemble>) -> Batcher<Self> {
        let mut window = Window::new(BATCH_BYTES, ensemble.dialer.settings.request_timeout);
        window.full = MOST_UNDER_WAY;
        let runtime = ensemble.runtime.clone();
        Batcher::new(Self { ensemble }, window, runtime)
    }

    /// Sends one transaction, and returns those that are to be sent in its place.
    async fn attempt(&self, mut batch: Batch) -> Vec<Batch> {
        let ensemble = &*self.ensemble;
        batch.retain(|job| job.is_wanted() && job.request.begin(ensemble));
        let Some(link) = batch.first().map(|job| job.request.link.clone()) else { return Vec::new() };
        let transaction = self.compose(&batch);
        let sent = ensemble.runtime.now();
        let seen = ensemble.history.seen();
        let result = link.commit(&transaction.writes);
        let listings: Vec<_> =
            batch.chunk_by(same_container).map(|jobs| listing(ensemble, &link, jobs)).collect();
        let (result, queues) = join(result, join_all(listings)).await;
        match result {
            Ok(TxnResult::Applied(results)) => {
                self.observe_anchor(&transaction, &results, seen);
                let queues = queues.into_iter().flatten();
                for ((job, end), queue) in batch.into_iter().zip(transaction.ends).zip(queues) {
                    let own_results = results.get(..end).unwrap_or_default();
                    let outcome = job.request.applied(ensemble, own_results, queue, sent);
                    job.answer(outcome);
                }
                Vec::new()
            }
            Ok(TxnResult::Refused(index, error)) => self.after_refusal(batch, &transaction, index, error),
            Err(error) => {
                for job in batch {
                    job.answer(Err(error.clone()));
                }
                Vec::new()
            }
        }
    }

    fn compose(&self, batch: &Batch) -> Transaction {
        let mut writes = Vec::new();
        let mut ends = Vec::new();
        let mut checked_record = None;
        for job in batch {
            job.request.write(&self.ensemble, &mut writes, &mut checked_record);
            ends.push(writes.len());
        }
        if batch.iter().any(|job| job.request.creates()) {
            writes.extend(self.ensemble.anchor.touch());
        }
        Transaction { writes, ends }
    }

    /// Reads the answer to the touch of the anchor, if there was one.
    fn observe_anchor(&self, transaction: &Transaction, results: &[MultiWriteResult], seen: Seen) {
        let Ensemble { layout, anchor, history, .. } = &*self.ensemble;
        let after_jobs = transaction.ends.last().and_then(|end| transaction.writes.get(*end));
        let Some(Write::Set(path, ..)) = after_jobs else { return };
        let stat = last_stat(results).ok();
        anchor.verify(stat);
        if let Some(stat) = stat
            && *path == layout.locks
        {
            history.observe(seen, stat);
        }
    }

    /// Answers the job whose write was refused, unless it has a better guess. Returns what is to be sent again.
    fn after_refusal(
        &self,
        mut batch: Batch,
        transaction: &Transaction,
        index: usize,
        error: ZkError,
    ) -> Vec<Batch> {
        let position = transaction.ends.partition_point(|end| *end <= index);
        let Some(write) = transaction.writes.get(index) else { return Vec::new() };
        let Some(job) = batch.get_mut(position) else {
            self.ensemble.anchor.verify(None);
            return vec![batch];
        };
        // One refused write undoes its whole transaction, and hides which others would be. So they go apart.
        match job.request.refused(&self.ensemble, write, error) {
            Some(outcome) => {
                batch.remove(position).answer(outcome);
                batch.into_iter().map(|job| vec![job]).collect()
            }
            None => split_by_container(batch),
        }
    }
}

fn split_by_container(batch: Batch) -> Vec<Batch> {
    let mut parts: Vec<Batch> = Vec::new();
    for job in batch {
        match parts.last_mut() {
            Some(part) if part.first().is_some_and(|first| same_container(first, &job)) => part.push(job),
            _ => parts.push(vec![job]),
        }
    }
    parts
}

fn same_container(left: &Job<Transactions>, right: &Job<Transactions>) -> bool {
    left.request.container == right.request.container
}

/// Reads a queue right behind the transaction, once for all of its jobs, if any needs it.
fn listing<'a>(
    ensemble: &Ensemble,
    link: &'a Link,
    jobs: &'a [Job<Transactions>],
) -> impl Future<Output = impl Iterator<Item = Option<Queue>> + use<>> + use<'a> {
    let mut changes = jobs.iter().map(|job| &job.request).take_while(|change| !change.with_container);
    let asker = changes.find(|change| change.needs_queue(ensemble));
    let queue = OptionFuture::from(asker.map(|change| Box::pin(queue::read(link, &change.container))));
    async { std::iter::repeat_n(queue.await.and_then(Result::ok), jobs.len()) }
}
