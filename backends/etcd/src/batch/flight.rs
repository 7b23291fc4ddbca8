//! One batch, from its keys to its callers' answers.

use std::mem;
use std::sync::Arc;

use futures_util::future::join_all;
use leasehold_core::backend::{Placement, Record};
use leasehold_core::{Error, Result};

use super::txn::{Answer, Draft, Question, Replies};
use super::{Acquire, Release};
use crate::error::{Cause, Failure, Reply};
use crate::layout::Key;
use crate::lease::Lease;
use crate::store::Store;

/// Releases, and then acquires, that go out as one request.
#[derive(Default)]
pub(super) struct Flight {
    draft: Draft,
    ops: usize,
    releases: Vec<(Release, Key)>,
    acquires: Vec<(Acquire, Question)>,
    /// Exclusive tries that are not sent. Another acquire of their name is, after which the queue is not empty.
    riders: Vec<Acquire>,
    lease: Option<Arc<Lease>>,
}

pub(super) enum Landing {
    Answered,
    /// The callers have been told.
    Failed(Failure),
    /// Nothing was applied, and the calls can go out again.
    Refused(Failure, Flight),
}

/// What the server said to each release, of the record, and to each acquire.
type Outcome = (Vec<bool>, Option<Record>, Vec<Answer>);

impl Flight {
    pub fn ops(&self) -> usize {
        self.ops
    }

    /// Returns whether there is a key to delete.
    pub fn add_release(&mut self, store: &Store, release: Release) -> bool {
        let key = store.ledger.lock().get(&release.claim).map(|entry| {
            entry.released = true;
            entry.key.clone()
        });
        let Some(key) = key else {
            // Never sent, or left to the sweep.
            let _ = release.reply.send(Ok(true));
            return false;
        };
        self.draft.delete(&key);
        self.ops = self.draft.ops();
        self.releases.push((release, key));
        true
    }

    pub fn add_acquire(&mut self, store: &Store, acquire: Acquire, lease: &Arc<Lease>) {
        if self.lease.is_none() {
            self.lease = Some(lease.clone());
            self.draft.read_record(store.layout.record());
        }
        let claim = &acquire.call.claim;
        let queue = store.layout.queue(claim.name());
        let key = store.ledger.lock().assign(claim, &queue, lease, store.runtime.now());
        let question = self.draft.put(claim, queue, key, lease);
        self.ops = self.draft.ops();
        self.acquires.push((acquire, question));
    }

    pub fn add_rider(&mut self, acquire: Acquire) {
        self.riders.push(acquire);
    }

    pub async fn fly(mut self, store: &Store) -> Landing {
        if self.acquires.is_empty() && self.releases.len() == 1 {
            return delete_singly(store, self.releases).await;
        }
        let unsealed = self.lease.as_ref().map(|lease| lease.is_unsealed(&store.layout));
        let txn = mem::take(&mut self.draft).finish(unsealed);
        let failure = match store
            .cluster
            .txn(store.cluster.timeout, &txn)
            .await
            .and_then(|reply| self.read(Replies::new(&reply)?))
        {
            Ok(outcome) => {
                self.answer(store, outcome);
                return Landing::Answered;
            }
            Err(failure) => failure,
        };
        match failure.cause {
            Cause::TooLarge => Landing::Refused(failure, self),
            Cause::LeaseGone => {
                self.lease.iter().for_each(|lease| lease.retire());
                Landing::Refused(failure, self)
            }
            Cause::LeaseOutdated => {
                self.lease.iter().for_each(|lease| lease.outdate());
                Landing::Refused(failure, self)
            }
            Cause::Full => {
                // etcd reports a full database also of a transaction that it has applied.
                let releases = mem::take(&mut self.releases);
                releases.iter().for_each(|(release, _)| store.ledger.lock().delete_failed(&release.claim));
                self.fail(store, &failure);
                delete_singly(store, releases).await
            }
            _ => {
                self.fail(store, &failure);
                Landing::Failed(failure)
            }
        }
    }

    fn read(&self, mut replies: Replies) -> Reply<Outcome> {
        let deleted = self.releases.iter().map(|_| replies.deleted()).collect::<Reply<_>>()?;
        let record = if self.acquires.is_empty() { None } else { replies.record()? };
        let answers = self.acquires.iter().map(|(_, question)| replies.answer(question));
        Ok((deleted, record, answers.collect::<Reply<_>>()?))
    }

    fn answer(self, store: &Store, (deleted, record, answers): Outcome) {
        for ((release, _), deleted) in self.releases.into_iter().zip(deleted) {
            answer_release(store, release, deleted);
        }
        for ((acquire, _), answer) in self.acquires.into_iter().zip(answers) {
            let placement = place(store, &acquire, record.as_ref(), &answer);
            let _ = acquire.call.reply.send(placement);
        }
        for rider in self.riders {
            let placement = if rider.is_stale(record.as_ref()) { Placement::Stale } else { Placement::Busy };
            let _ = rider.call.reply.send(Ok(placement));
        }
    }

    pub fn fail(self, store: &Store, failure: &Failure) {
        let error = Error::from(failure.clone());
        for (release, _) in self.releases {
            fail_release(store, release, &error);
        }
        for (Acquire { call, .. }, _) in self.acquires {
            store.ledger.lock().put_failed(&call.claim);
            let _ = call.reply.send(Err(error.clone()));
        }
        for rider in self.riders {
            let _ = rider.call.reply.send(Err(error.clone()));
        }
    }

    pub fn into_calls(
        self,
    ) -> (impl DoubleEndedIterator<Item = Acquire>, impl DoubleEndedIterator<Item = Release>) {
        let acquires = self.acquires.into_iter().map(|(call, _)| call).chain(self.riders);
        (acquires, self.releases.into_iter().map(|(call, _)| call))
    }
}

fn place(store: &Store, acquire: &Acquire, record: Option<&Record>, answer: &Answer) -> Result<Placement> {
    let claim = &acquire.call.claim;
    let is_stale = acquire.is_stale(record);
    let mut ledger = store.ledger.lock();
    let Some((place, _)) = answer.0 else {
        ledger.forget(claim);
        return Ok(if is_stale { Placement::Stale } else { Placement::Busy });
    };
    if is_stale {
        return Ok(Placement::Stale);
    }
    let now = store.runtime.now();
    let Some((sent, entry)) = ledger.get(claim).and_then(|entry| Some((entry.lease.renewed(now)?, entry)))
    else {
        return Err(Error::unavailable("the lease ran out before the claim was acknowledged"));
    };
    let ttl = entry.lease.ttl;
    (entry.place, entry.until) = (Some(place), sent + ttl);
    claim.confirm(sent, ttl);
    Ok(answer.placement())
}

async fn delete_singly(store: &Store, releases: Vec<(Release, Key)>) -> Landing {
    let deletes = releases.into_iter().map(|(release, key)| async move {
        match store.cluster.delete(store.cluster.timeout, &key).await {
            Ok(deleted) => answer_release(store, release, deleted),
            Err(failure) => {
                fail_release(store, release, &failure.clone().into());
                return Some(failure);
            }
        }
        None
    });
    join_all(deletes).await.into_iter().flatten().next().map_or(Landing::Answered, Landing::Failed)
}

fn answer_release(store: &Store, release: Release, deleted: bool) {
    let entry = store.ledger.lock().forget(&release.claim);
    let _ = release.reply.send(Ok(deleted || entry.is_none_or(|entry| entry.delete_in_doubt)));
}

pub(super) fn fail_release(store: &Store, release: Release, error: &Error) {
    store.ledger.lock().delete_failed(&release.claim);
    let _ = release.reply.send(Err(error.clone()));
}
