//! Sends the creates and deletes that are waiting as one transaction.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, join, join_all};
use futures_util::stream::FuturesUnordered;
use leasehold_core::Result;
use leasehold_core::backend::Limit;
use leasehold_core::backend::kit::{Batcher, Carrier, Job, Window};

use crate::change::{Change, Outcome};
use crate::claims::Stage;
use crate::connection::{Link, Verdict, last_stat};
use crate::ensemble::Ensemble;
use crate::queue::{self, Queue};

/// A heartbeat waits behind the transactions that are under way, so they are few and small.
const MOST_UNDER_WAY: usize = 8;
const BATCH_BYTES: usize = 32 * 1024;

pub struct Transactions(pub Arc<Ensemble>);

/// The jobs of one transaction, with those of one container next to each other.
type Batch = Vec<Job<Transactions>>;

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
            first.request.guess(&self.0);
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
        Batcher::new(Self(ensemble), window, runtime)
    }

    /// Sends one transaction, and returns those that are to be sent in its place.
    async fn attempt(&self, mut batch: Batch) -> Vec<Batch> {
        let ensemble = &*self.0;
        let begin =
            |change: &Change| !change.creates() || ensemble.claims.advance(change.claim.id(), Stage::Unsure);
        batch.retain(|job| job.is_wanted() && begin(&job.request));
        let Some(link) = batch.first().map(|job| job.request.link.clone()) else { return Vec::new() };
        let (mut writes, mut ends, mut checked) = (Vec::new(), Vec::new(), None);
        for job in &batch {
            job.request.write(ensemble, &mut writes, &mut checked);
            ends.push(writes.len());
        }
        let anchor_index = writes.len();
        if batch.iter().any(|job| job.request.creates()) {
            writes.extend(ensemble.anchor.touch());
        }
        let sent = ensemble.runtime.now();
        let verdict = link.commit(&writes);
        let listings: Vec<_> =
            batch.chunk_by(same_container).map(|jobs| listing(ensemble, &link, jobs)).collect();
        let (verdict, queues) = join(verdict, join_all(listings)).await;
        match verdict {
            Ok(Verdict::Applied(results)) => {
                if anchor_index < writes.len() {
                    ensemble.anchor.verify(last_stat(&results).ok());
                }
                for ((job, end), queue) in batch.into_iter().zip(ends).zip(queues.into_iter().flatten()) {
                    let outcome =
                        job.request.applied(ensemble, results.get(..end).unwrap_or_default(), queue, sent);
                    job.answer(outcome);
                }
                Vec::new()
            }
            Ok(Verdict::Refused(index, _)) if index == anchor_index => {
                ensemble.anchor.verify(None);
                vec![batch]
            }
            Ok(Verdict::Refused(index, error)) => {
                let at = ends.partition_point(|end| *end <= index);
                let Some((job, write)) = batch.get_mut(at).zip(writes.get(index)) else { return Vec::new() };
                let outcome = job.request.refused(ensemble, write, error);
                let guessed_wrong = outcome.is_none();
                outcome.into_iter().for_each(|outcome| batch.remove(at).answer(outcome));
                // One refused write undoes its whole transaction, and hides which others would be.
                let mut apart = Vec::<Batch>::new();
                for job in batch {
                    match apart.last_mut() {
                        Some(jobs)
                            if guessed_wrong && jobs.iter().take(1).all(|it| same_container(it, &job)) =>
                        {
                            jobs.push(job)
                        }
                        _ => apart.push(vec![job]),
                    }
                }
                apart
            }
            Err(error) => {
                batch.into_iter().for_each(|job| job.answer(Err(error.clone())));
                Vec::new()
            }
        }
    }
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
