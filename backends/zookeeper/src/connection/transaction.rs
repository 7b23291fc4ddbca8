//! The writes of a transaction, and what becomes of them.

use leasehold_core::{Error, Result};
use zookeeper_client::{CreateMode, Error as ZkError, MultiWriteResult, Stat};

use crate::error::{blame, translate};

/// One operation of a transaction, with the path of its node.
#[derive(Clone)]
pub enum Write {
    /// Fails unless the node exists.
    Check(String),
    Create(String, CreateMode, String),
    /// Replaces the node's data, if its version is this one or none is given, and is answered with its stat.
    Set(String, String, Option<i32>),
    Delete(String),
}

impl Write {
    /// A write to a node that has no data. It is answered with the node's stat, and so with the leader's zxid and time.
    pub fn touch(path: &str) -> Self {
        Self::Set(path.into(), String::new(), None)
    }

    /// The error for a refusal of this write.
    pub fn refusal(&self, error: ZkError) -> Error {
        match self {
            Self::Check(path) => blame(error, "read", path),
            Self::Create(path, ..) => blame(error, "create", path),
            Self::Set(path, ..) => blame(error, "write", path),
            Self::Delete(path) => blame(error, "delete", path),
        }
    }
}

/// What became of a transaction that the ensemble agreed on.
pub enum TxnResult {
    Applied(Vec<MultiWriteResult>),
    /// The write with this index failed, so none was applied.
    Refused(usize, ZkError),
}

/// The error for a refusal of the write with this index.
pub fn refusal(writes: &[Write], index: usize, error: ZkError) -> Error {
    match writes.get(index) {
        Some(write) => write.refusal(error),
        None => translate(error),
    }
}

/// The answer to the [`Write::Set`] that a transaction ends with.
pub fn last_stat(results: &[MultiWriteResult]) -> Result<Stat> {
    match results.last() {
        Some(MultiWriteResult::SetData { stat }) => Ok(*stat),
        _ => Err(Error::unavailable("ZooKeeper's answer to a write lacks the node's stat")),
    }
}
