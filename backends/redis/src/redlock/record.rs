//! The namespace's record on Redlock: a register that is changed by a round of Paxos.
//!
//! Comparing versions on each node would not do. A write that reached only a minority could outrank one that a
//! majority took.

use std::time::{Duration, SystemTime};

use leasehold_core::backend::Record;
use leasehold_core::{Error, Result};

use super::nodes::{Redlock, pauses};
use super::quorum::Votes;
use crate::connection::Request;
use crate::record::{Stored, read};
use crate::script::VOTE_RECORD;

/// How often a round is tried again after another client's has interrupted it.
const RETRIES: usize = 8;
/// How long the other nodes are awaited while no majority has shown a record. A first use pays it for a silent node.
const SEARCH: Duration = Duration::from_millis(250);

/// The ballot, version and text that a node has accepted.
type Accepted = (Option<u64>, Option<u64>, Option<String>);

struct Vote {
    agrees: bool,
    promised: u64,
    accepted: Accepted,
}

fn latest<'a>(nodes: impl Iterator<Item = &'a Accepted>) -> Option<Record> {
    let (_, version, text) = nodes.max()?;
    Some(Record::new((*version)?, text.clone()?))
}

impl Redlock {
    pub(super) async fn latest_record(&self) -> Result<Option<Record>> {
        let mut votes = self.ask(|node| async move { read(&node.pool).await }).majority().await?;
        // A node without a record may have forgotten it, and then says nothing about which is the latest.
        votes.linger_for(SEARCH, &self.runtime, |votes| votes.carry(Option::is_some)).await;
        let accepted = votes.answers.into_iter().flatten();
        let latest = accepted.max_by_key(|Stored { ballot, record, .. }| (*ballot, record.version));
        Ok(latest.map(|stored| stored.record))
    }

    pub(super) async fn replace_record(&self, expected: Option<u64>, text: &str) -> Result<bool> {
        // A version is the ballot that first proposed it, so an interrupted round knows its own write again.
        let mut proposed = Vec::new();
        let change = |current: Option<Record>, ballot| {
            if current.as_ref().map(|record| record.version) != expected {
                return current;
            }
            proposed.push(ballot);
            Some(Record::new(ballot, text))
        };
        let agreed = self.agree(expected.is_none(), change).await?;
        Ok(agreed.is_some_and(|record| proposed.contains(&record.version)))
    }

    /// Brings the record to nodes that lag. Returns whether it has this version.
    pub(super) async fn repair_record(&self, version: u64) -> Result<bool> {
        let has_version = |record: Option<Record>| record.is_some_and(|record| record.version == version);
        Ok(has_version(self.latest_record().await?)
            && has_version(self.agree(false, |current, _| current).await?))
    }

    /// Has a majority accept what `change` makes of the current record, given the round's ballot.
    ///
    /// A node that has no record yet abstains for a while, unless the round `is_founding` and finds none on any other.
    async fn agree(
        &self,
        is_founding: bool,
        mut change: impl FnMut(Option<Record>, u64) -> Option<Record>,
    ) -> Result<Option<Record>> {
        // The clock keeps a record that is made anew from repeating a version that a client remembers.
        let clock = SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|now| u64::try_from(now.as_micros()).ok());
        let mut ballot = clock.unwrap_or(1);
        let mut pauses = pauses(RETRIES);
        loop {
            let mut votes = self.vote(ballot, is_founding, None).await?;
            if votes.carry(|vote| vote.agrees) {
                let current =
                    latest(votes.answers.iter().filter(|vote| vote.agrees).map(|vote| &vote.accepted));
                let Some(record) = change(current, ballot) else { return Ok(None) };
                votes = self.vote(ballot, is_founding, Some(&record)).await?;
                if votes.carry(|vote| vote.agrees) {
                    return Ok(Some(record));
                }
            }
            let pause =
                pauses.next().ok_or_else(|| Error::unavailable("other clients keep writing the record"))?;
            self.runtime.sleep(pause).await;
            // A step of the pause's random length keeps rivals from choosing the same ballot again.
            let highest = votes.answers.iter().map(|vote| vote.promised).fold(ballot, u64::max);
            ballot = highest.saturating_add(1 + u64::from(pause.subsec_micros()));
        }
    }

    /// The votes of the first majority to answer. Any node that has forgotten the record is made up for, if that is quick.
    async fn vote(&self, ballot: u64, is_founding: bool, record: Option<&Record>) -> Result<Votes<Vote>> {
        let mut call = VOTE_RECORD.call(1);
        call.arg(self.layout.record(0)).arg(ballot).arg(is_founding);
        call.arg(record.map(|record| (record.version, &record.text)));
        let votes = self.ask(|node| {
            let request = Request::script(0, &VOTE_RECORD, call.clone());
            async move {
                let (agrees, promised, ballot, version, text) = node.pool.query(request).await?;
                Ok(Vote { agrees, promised, accepted: (ballot, version, text) })
            }
        });
        let mut votes = votes.majority().await?;
        votes.linger(&self.runtime, |votes| votes.carry(|vote| vote.accepted.1.is_some())).await;
        Ok(votes)
    }
}
