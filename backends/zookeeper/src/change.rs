//! One claim's part of a transaction.
//!
//! A transaction cannot branch, so a change guesses whether its container exists, and is sent again if the
//! server refuses. Either way, the answer to a create holds the claim's `czxid` and the length of its queue.

use std::sync::Arc;

use leasehold_core::backend::{Claim, Limit, Moment};
use leasehold_core::{Error, Result};
use zookeeper_client::{CreateMode, Error as ZkError, MultiWriteResult};

use crate::claims::Stage;
use crate::connection::{Link, Write};
use crate::ensemble::Ensemble;
use crate::hints::Hint;
use crate::layout::{Node, stem};
use crate::queue::Queue;

/// How often in a row a container may come or go under a change before the caller is told to try again.
const MOST_GUESSES: u8 = 16;

#[derive(Clone, Copy)]
pub enum Action {
    /// Creates the claim's node, if the record has this version.
    Create { record: u64 },
    /// Deletes it, and may tell its watchers that nobody was ahead of it.
    Delete { number: i64, announce: bool },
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
    /// The `czxid` of the container, if it is known.
    pub container: Option<i64>,
    /// Whether the container held nothing, or only readers of the same transaction.
    pub first: bool,
    /// The queue, if it was read right behind the transaction.
    pub queue: Option<Queue>,
    pub sent: Moment,
}

pub struct Change {
    pub claim: Arc<Claim>,
    pub link: Arc<Link>,
    pub container: String,
    pub action: Action,
    /// Whether the container is created or deleted along with the claim.
    pub with_container: bool,
    guesses: u8,
}

impl Change {
    pub fn new(ensemble: &Ensemble, link: &Arc<Link>, claim: &Arc<Claim>, action: Action) -> Self {
        let container = ensemble.layout.container(claim.name());
        Self {
            claim: claim.clone(),
            link: link.clone(),
            container,
            action,
            with_container: false,
            guesses: 0,
        }
    }

    pub fn creates(&self) -> bool {
        matches!(self.action, Action::Create { .. })
    }

    /// Notes that it is about to be sent. Returns `false` for a claim that was released meanwhile.
    pub fn begin(&self, ensemble: &Ensemble) -> bool {
        !self.creates() || ensemble.claims.advance(self.claim.id(), Stage::Unsure)
    }

    /// Makes the first guess, as the first change to its container in a transaction.
    pub fn guess(&mut self, ensemble: &Ensemble) {
        let hint = ensemble.hints.get(self.claim.name());
        // The server collects empty containers too, but by default no more than 10,000 a minute.
        self.with_container = if self.creates() {
            hint == Hint::Vacant
        } else {
            hint != Hint::Crowded && ensemble.claims.count(&self.claim) == 1
        };
        if self.creates() && hint == Hint::Vacant {
            // The next create may be sent before this one is answered.
            ensemble.hints.set(self.claim.name(), Hint::Single);
        }
    }

    /// Whether the queue should be read right behind the transaction, since its length will not tell enough. A claim
    /// that may be directly behind this client's own needs no queue.
    pub fn needs_queue(&self, ensemble: &Ensemble) -> bool {
        self.creates() && (self.claim.limit() != Limit::EXCLUSIVE || ensemble.claims.count(&self.claim) == 1)
    }

    /// Adds its writes. `checked` is the record's version that the transaction has checked last.
    pub fn write(&self, ensemble: &Ensemble, writes: &mut Vec<Write>, checked: &mut Option<u64>) {
        let Self { claim, container, with_container, .. } = self;
        match self.action {
            Action::Create { record } => {
                if checked.replace(record) != Some(record) {
                    writes.push(Write::Check(ensemble.layout.record(record)));
                }
                let node = Write::Create(
                    stem(container, claim),
                    CreateMode::EphemeralSequential,
                    claim.details().into(),
                );
                writes.extend(match with_container {
                    true => [Write::Create(container.clone(), CreateMode::Container, String::new()), node],
                    false => [node, Write::touch(container)],
                });
            }
            Action::Delete { number, announce } => {
                let node = Node::of(claim, number);
                if announce && !with_container && node.limit == Limit::EXCLUSIVE {
                    let path = node.handover(container);
                    writes.extend([
                        Write::Create(path.clone(), CreateMode::Ephemeral, String::new()),
                        Write::Delete(path),
                    ]);
                }
                writes.push(Write::Delete(node.path(container)));
                writes.extend(with_container.then(|| Write::Delete(container.clone())));
            }
        }
    }

    /// Reads the transaction's results, up to its own last.
    pub fn applied(
        &self,
        ensemble: &Ensemble,
        results: &[MultiWriteResult],
        queue: Option<Queue>,
        sent: Moment,
    ) -> Result<Outcome> {
        use MultiWriteResult::{Create, SetData};
        let incomplete =
            || Error::unavailable("ZooKeeper's answer to a new claim lacks its number or its zxid");
        let (path, container) = match results {
            _ if !self.creates() => {
                if self.with_container {
                    ensemble.hints.set(self.claim.name(), Hint::Vacant);
                }
                return Ok(Outcome::Deleted);
            }
            [.., Create { stat, .. }, Create { path, .. }] | [.., Create { path, .. }, SetData { stat }] => {
                (path, stat)
            }
            _ => return Err(incomplete()),
        };
        let number = Node::parse(path).filter(|_| !container.is_invalid()).ok_or_else(incomplete)?.number;
        let alone = container.num_children <= 1;
        ensemble.hints.set(self.claim.name(), if alone { Hint::Single } else { Hint::Crowded });
        let first = alone || container.czxid == container.mzxid;
        Ok(Outcome::Created(Created {
            number,
            czxid: container.mzxid,
            container: Some(container.czxid),
            first,
            queue,
            sent,
        }))
    }

    /// Takes the refusal of one of its writes. Returns `None` if it has a better guess to send.
    pub fn refused(&mut self, ensemble: &Ensemble, write: &Write, error: ZkError) -> Option<Result<Outcome>> {
        match (write, error) {
            (Write::Create(_, CreateMode::Container, _), ZkError::NoNode) => {
                return Some(Ok(Outcome::NoParent));
            }
            (Write::Create(_, CreateMode::Container, _), ZkError::NodeExists)
            | (Write::Create(_, CreateMode::EphemeralSequential, _), ZkError::NoNode) => {}
            (Write::Delete(path), _) if *path == self.container => {
                ensemble.hints.set(self.claim.name(), Hint::Crowded);
            }
            (_, ZkError::NoNode) => return Some(Ok(Outcome::Missing)),
            // A release must not depend on its announcement, which a quota can refuse.
            (Write::Create(_, CreateMode::Ephemeral, _), _) => {
                if let Action::Delete { announce, .. } = &mut self.action {
                    *announce = false;
                }
                return None;
            }
            (_, error) => return Some(Err(write.refusal(error))),
        }
        self.with_container = !self.with_container;
        self.guesses += 1;
        (self.guesses > MOST_GUESSES).then(|| Err(Error::unavailable("the lock's container keeps changing")))
    }
}
