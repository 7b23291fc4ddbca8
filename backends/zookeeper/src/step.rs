//! One claim's part of a transaction.
//!
//! A transaction cannot branch, so a step guesses whether its container exists, and is planned anew if the
//! server refuses. Either way, the answer to a create holds the claim's `czxid` and the length of its queue.

use std::sync::Arc;

use leasehold_core::backend::{Claim, Limit, Moment};
use leasehold_core::{Error, Result};
use zookeeper_client::{CreateMode, Error as ZkError, MultiWriteResult, MultiWriter};

use crate::backend::Store;
use crate::connection::Link;
use crate::error::translate;
use crate::hints::Hint;
use crate::layout::{Layout, Node, stem};
use crate::ledger::Stage;

/// How often in a row a container may come or go under a step before the caller is told to try again.
const MOST_GUESSES: u8 = 16;

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// Creates the claim's node, if the record has this version.
    Create { record: u64 },
    /// Deletes it.
    Delete { number: i64, granted: bool },
}

pub enum Outcome {
    Created(Created),
    Deleted,
    /// The record's version is gone, or the node to delete is.
    Missing,
    /// The containers' parent is gone.
    NoParent,
}

pub struct Created {
    pub number: i64,
    pub czxid: i64,
    /// Whether the container held nothing else.
    pub alone: bool,
    /// The container's children, if they were asked for along with the transaction.
    pub children: Option<Vec<String>>,
    pub sent: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    CheckRecord(u64),
    CreateContainer,
    CreateClaim,
    /// Changes nothing of use, but is answered with the container's stat, which a create of a claim is not.
    TouchContainer,
    CreateHandover(i64),
    DeleteHandover(i64),
    DeleteClaim(i64),
    DeleteContainer,
}

pub struct Step {
    claim: Arc<Claim>,
    container: String,
    change: Change,
    /// Whether the container is created or deleted along with the claim.
    with_container: bool,
    guesses: u8,
    /// As last arranged.
    operations: Vec<Operation>,
}

impl Step {
    pub fn plan(store: &Store, claim: Arc<Claim>, change: Change) -> Self {
        let hint = store.hints.get(claim.name());
        let with_container = match change {
            Change::Create { .. } => hint == Hint::Vacant,
            // The server collects empty containers too, but by default no more than 10,000 a minute.
            Change::Delete { .. } => hint != Hint::Crowded,
        };
        let container = store.layout.container(claim.name());
        Self { claim, container, change, with_container, guesses: 0, operations: Vec::new() }
    }

    pub fn container(&self) -> &str {
        &self.container
    }

    /// How many operations it has.
    pub fn len(&self) -> usize {
        self.operations.len()
    }

    /// At most how many bytes it adds to a request.
    pub fn size(&self) -> usize {
        3 * (self.container.len() + 100) + self.claim.details().len()
    }

    /// Whether it can share a transaction with another step on its name. Two claims would share a `czxid`.
    pub fn goes_with(&self, other: &Self) -> bool {
        !(self.with_container || other.with_container || self.creates() && other.creates())
    }

    fn creates(&self) -> bool {
        matches!(self.change, Change::Create { .. })
    }

    /// Notes that it is about to be sent. Returns whether it should be.
    pub fn begin(&self, store: &Store) -> bool {
        !self.creates() || store.ledger.advance(self.claim.id(), Stage::Unsure)
    }

    /// Chooses its operations. `checked` is the record's version that the transaction has checked last.
    pub fn arrange(&mut self, checked: &mut Option<u64>) {
        use Operation::*;
        self.operations.clear();
        match self.change {
            Change::Create { record } => {
                self.operations
                    .extend((checked.replace(record) != Some(record)).then_some(CheckRecord(record)));
                let pair = if self.with_container {
                    [CreateContainer, CreateClaim]
                } else {
                    [CreateClaim, TouchContainer]
                };
                self.operations.extend(pair);
            }
            Change::Delete { number, granted } => {
                if granted && !self.with_container && self.claim.limit() == Limit::EXCLUSIVE {
                    self.operations.extend([CreateHandover(number), DeleteHandover(number)]);
                }
                self.operations.push(DeleteClaim(number));
                self.operations.extend(self.with_container.then_some(DeleteContainer));
            }
        }
    }

    pub fn write(&self, layout: &Layout, writer: &mut MultiWriter<'_>) -> Result<(), ZkError> {
        use Operation::*;
        let Self { claim, container, .. } = self;
        self.operations.iter().try_for_each(|operation| match *operation {
            CheckRecord(version) => writer.add_check_version(&layout.record(version), -1),
            CreateContainer => writer.add_create(container, &[], &layout.options(CreateMode::Container)),
            CreateClaim => {
                let options = layout.options(CreateMode::EphemeralSequential);
                writer.add_create(&stem(container, claim), claim.details().as_bytes(), &options)
            }
            TouchContainer => writer.add_set_data(container, &[], None),
            CreateHandover(number) => {
                let options = layout.options(CreateMode::Ephemeral);
                writer.add_create(&Node::of(claim, number).handover(container), &[], &options)
            }
            DeleteHandover(number) => writer.add_delete(&Node::of(claim, number).handover(container), None),
            DeleteClaim(number) => writer.add_delete(&Node::of(claim, number).path(container), None),
            DeleteContainer => writer.add_delete(container, None),
        })
    }

    /// Lists the container right behind the transaction, if its length may not be enough to decide on a grant.
    pub fn listing<'a>(&'a self, link: &'a Link) -> impl Future<Output = Option<Vec<String>>> {
        let wanted = self.creates() && !self.with_container && self.claim.limit() != Limit::EXCLUSIVE;
        let listing = wanted.then(|| Box::pin(link.call(|client| client.list_children(&self.container))));
        async { listing?.await.ok() }
    }

    /// Reads its share of the transaction's results.
    pub fn applied(
        self,
        store: &Store,
        results: &mut impl Iterator<Item = MultiWriteResult>,
        children: Option<Vec<String>>,
        sent: Moment,
    ) -> Result<Outcome> {
        let (mut node, mut place) = (None, None);
        for (operation, result) in self.operations.iter().zip(results) {
            match (operation, result) {
                (Operation::CreateClaim, MultiWriteResult::Create { path, .. }) => node = Node::parse(&path),
                (Operation::CreateContainer, MultiWriteResult::Create { stat, .. }) if !stat.is_invalid() => {
                    place = Some((stat.czxid, true));
                }
                (Operation::TouchContainer, MultiWriteResult::SetData { stat }) => {
                    place = Some((stat.mzxid, stat.num_children == 1));
                }
                (Operation::DeleteContainer, _) => store.hints.set(self.claim.name(), Hint::Vacant),
                _ => {}
            }
        }
        if !self.creates() {
            return Ok(Outcome::Deleted);
        }
        let incomplete =
            || Error::unavailable("ZooKeeper's answer to a new claim lacks its number or its zxid");
        let (node, (czxid, alone)) = node.zip(place).ok_or_else(incomplete)?;
        store.hints.set(self.claim.name(), if alone { Hint::Single } else { Hint::Crowded });
        Ok(Outcome::Created(Created { number: node.number, czxid, alone, children, sent }))
    }

    /// Takes the refusal of one of its operations. Returns `None` if it has a better guess to send.
    pub fn refused(&mut self, store: &Store, index: usize, error: &ZkError) -> Option<Result<Outcome>> {
        use Operation::*;
        match (self.operations.get(index), error) {
            (Some(CheckRecord(_) | CreateHandover(_) | DeleteClaim(_)), ZkError::NoNode) => {
                return Some(Ok(Outcome::Missing));
            }
            (Some(CreateContainer), ZkError::NoNode) => return Some(Ok(Outcome::NoParent)),
            (Some(CreateContainer), ZkError::NodeExists) | (Some(CreateClaim), ZkError::NoNode) => {}
            (Some(DeleteContainer), _) => store.hints.set(self.claim.name(), Hint::Crowded),
            _ => return Some(Err(translate(error.clone()))),
        }
        self.with_container = !self.with_container;
        self.guesses += 1;
        (self.guesses > MOST_GUESSES).then(|| Err(Error::unavailable("the lock's container keeps changing")))
    }
}
