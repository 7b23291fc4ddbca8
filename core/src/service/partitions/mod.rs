//! Numbered parts of some work, spread evenly over the replicas.
//!
//! | lock | held |
//! |---|---|
//! | `NAME/partition/INDEX` | Exclusively, by the partition's owner. It alone makes ownership safe |
//! | `NAME/members/COUNT` | As a reader, by each replica that wants a share. Its queue is the roster, oldest first |
//! | `NAME/count` | As a reader labelled with the count, by each replica that may be working. It keeps two counts apart |
//!
//! A replica works out its quota from its place on the roster, gives up what it has beyond that, and takes free
//! partitions while it has less. It never takes one from another, so an owner finishes before its successor begins.

mod member;
mod share;

use std::time::Duration;

use parking_lot::Mutex;

use self::member::Member;
use super::replica::Replica;
use super::term::{Term, WorkOutput};
use crate::name::checked_name;
use crate::{Client, Error, MAX_LABEL_BYTES, Result};

/// The most partitions under one name.
pub const MAX_PARTITIONS: u32 = 100_000;

/// Numbered parts of some work, each with at most one owner, and spread evenly over the replicas that run it.
///
/// Its locks are named `NAME/partition/INDEX`, `NAME/members/COUNT` and `NAME/count`. The store must have read locks.
#[derive(Debug)]
#[must_use = "partitions do nothing until they are run"]
pub struct Partitions {
    replica: Replica,
    count: u32,
}

impl Client {
    /// The partitions of this name.
    pub fn partitions(&self, name: &str, count: u32) -> Partitions {
        Partitions { replica: Replica::new(self, name), count }
    }
}

impl Partitions {
    common_terms!();

    /// Sets how long work may go on once its partition is to move to another replica. The default is 5 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.replica.grace = grace;
        self
    }

    /// Calls `work` with the index, from 0, of each partition that this replica gets, until the client closes. While
    /// replicas with another count are working, it waits for the last of them to leave.
    ///
    /// The work of all partitions runs concurrently in the calling task. Otherwise it ends, fails and is cancelled as
    /// [`Singleton::run`](crate::Singleton::run).
    pub async fn run<F: Future<Output: WorkOutput>>(self, work: impl FnMut(u32, Term) -> F) -> Result<()> {
        let Self { replica, count } = &self;
        if !(1..=MAX_PARTITIONS).contains(count) {
            return Err(Error::invalid(format_args!(
                "there are 1 to {MAX_PARTITIONS} partitions, not {count}"
            )));
        }
        // A replica with no share would otherwise learn of these only when it gets one.
        checked_name(&format!("{}/partition/{count}", replica.name))?;
        if replica.label.as_ref().is_some_and(|label| label.len() > MAX_LABEL_BYTES) {
            return Err(Error::invalid(format_args!("a label is at most {MAX_LABEL_BYTES} bytes")));
        }
        replica.repeat(Member { replica, count: *count, work: Mutex::new(work) }).await
    }
}
