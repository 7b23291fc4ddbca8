//! Acquires and releases as one transaction, and what its reply means for each.

use std::sync::Arc;

use etcd_client::{
    Compare, CompareOp, GetOptions, GetResponse, PutOptions, Txn, TxnOp, TxnOpResponse, TxnResponse,
};
use leasehold_core::backend::{Claim, Limit, Placement, Record, granted_count};

use crate::error::{Cause, Failure, Reply};
use crate::layout::{self, Key, limit_in};
use crate::lease::Lease;
use crate::ledger::{Assignment, Place};
use crate::record;

/// The most operations that one acquire takes.
pub(crate) const OPS_PER_PUT: usize = 3;

/// How an acquire learns its place.
enum Form {
    /// The key is put only if the queue is empty, so that a failed try writes nothing.
    IfFree,
    /// The key is the queue's last, so the queue's length and smallest limit decide.
    Last,
    /// The key may have been put before, with others since: the whole queue decides.
    Anywhere(Key),
}

/// What is needed to read one acquire's part of the reply.
pub(crate) struct Question {
    form: Form,
    limit: Limit,
    replaces_a_key: bool,
}

/// Where an acquire left its claim: nowhere, or in the queue and granted or not.
pub(crate) struct Answer(pub Option<(Place, bool)>);

impl Answer {
    pub fn placement(&self) -> Placement {
        match self.0 {
            None => Placement::Busy,
            Some((place, true)) => Placement::Granted(place.revision.cast_unsigned()),
            Some((place, false)) => Placement::Queued(place.revision.cast_unsigned()),
        }
    }
}

/// A transaction in the making. Its reply is read in the order of the calls made here.
#[derive(Default)]
pub(crate) struct Draft(Vec<TxnOp>);

impl Draft {
    pub fn ops(&self) -> usize {
        self.0.len()
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.0.push(TxnOp::delete(key, None));
    }

    pub fn read_record(&mut self, key: &str) {
        self.0.push(TxnOp::get(key, None));
    }

    /// No other put of the same name may share the transaction, as both would get its revision.
    pub fn put(&mut self, claim: &Claim, queue: String, key: Assignment, lease: &Arc<Lease>) -> Question {
        let Assignment { key, is_new, replaces } = key;
        if let Some(old) = &replaces {
            self.delete(old);
        }
        let put = TxnOp::put(&*key, layout::value(claim), Some(PutOptions::new().with_lease(lease.id)));
        let (limit, whole) = (claim.limit(), GetOptions::new().with_prefix());
        let form = if !is_new {
            // Putting a key again keeps its create revision, and so its place.
            self.0.extend([put, TxnOp::get(queue, Some(whole.with_keys_only()))]);
            Form::Anywhere(key)
        } else if limit != Limit::EXCLUSIVE {
            self.0.extend([put, TxnOp::get(queue, Some(whole.with_keys_only().with_limit(1)))]);
            Form::Last
        } else if claim.waits() || replaces.is_some() {
            self.0.extend([put, TxnOp::get(queue, Some(whole.with_count_only()))]);
            Form::Last
        } else {
            let empty = Compare::create_revision(queue, CompareOp::Equal, 0).with_prefix();
            self.0.push(TxnOp::txn(Txn::new().when([empty]).and_then([put])));
            Form::IfFree
        };
        Question { form, limit, replaces_a_key: replaces.is_some() }
    }

    /// `unsealed` is the condition of the lease that keys are put on, if any are.
    pub fn finish(self, unsealed: Option<Compare>) -> Txn {
        Txn::new().when(Vec::from_iter(unsealed)).and_then(self.0)
    }
}

/// The reply to a [`Draft`].
pub(crate) struct Replies {
    revision: i64,
    parts: std::vec::IntoIter<TxnOpResponse>,
}

fn garbled() -> Failure {
    Failure::member("the reply to a transaction does not match it")
}

impl Replies {
    pub fn new(reply: &TxnResponse) -> Reply<Self> {
        if !reply.succeeded() {
            return Err(Failure::new(Cause::LeaseOutdated, "the lease has been sealed"));
        }
        let revision = reply.header().ok_or_else(garbled)?.revision();
        Ok(Self { revision, parts: reply.op_responses().into_iter() })
    }

    pub fn deleted(&mut self) -> Reply<bool> {
        let Some(TxnOpResponse::Delete(reply)) = self.parts.next() else { return Err(garbled()) };
        Ok(reply.deleted() > 0)
    }

    pub fn record(&mut self) -> Reply<Option<Record>> {
        let Some(TxnOpResponse::Get(reply)) = self.parts.next() else { return Err(garbled()) };
        Ok(record::found_in(&reply))
    }

    pub fn answer(&mut self, Question { form, limit, replaces_a_key }: &Question) -> Reply<Answer> {
        if *replaces_a_key {
            self.deleted()?;
        }
        let revision = self.revision;
        Ok(Answer(match form {
            Form::IfFree => {
                let Some(TxnOpResponse::Txn(reply)) = self.parts.next() else { return Err(garbled()) };
                reply.succeeded().then_some((Place { revision, length: Some(1) }, true))
            }
            Form::Last => {
                let queue = self.queue_after_put()?;
                let length = usize::try_from(queue.count()).ok().filter(|&it| it > 0).ok_or_else(garbled)?;
                let smallest = queue.kvs().first().map_or(*limit, |first| limit_in(first.key()));
                Some((Place { revision, length: Some(length) }, length <= smallest.get()))
            }
            Form::Anywhere(key) => {
                let mut queue = self.queue_after_put()?.take_kvs();
                queue.sort_by_key(|entry| entry.create_revision());
                let own = queue.iter().enumerate().find(|(_, entry)| entry.key() == &**key);
                let (ahead, own) = own.ok_or_else(garbled)?;
                let granted = ahead < granted_count(queue.iter().map(|entry| limit_in(entry.key())));
                Some((Place { revision: own.create_revision(), length: None }, granted))
            }
        }))
    }

    fn queue_after_put(&mut self) -> Reply<GetResponse> {
        match (self.parts.next(), self.parts.next()) {
            (Some(TxnOpResponse::Put(_)), Some(TxnOpResponse::Get(queue))) => Ok(queue),
            _ => Err(garbled()),
        }
    }
}
