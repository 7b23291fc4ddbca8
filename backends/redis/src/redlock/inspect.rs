//! Lists the claims that a majority may hold, and examines the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Diagnosis, Finding, Page, Scan, Severity, StoredQueue};

use super::nodes::Redlock;
use super::quorum::Votes;
use crate::diagnose;
use crate::inspect::{self, Listed};

/// How many keys one `SCAN` looks at.
const SCAN_SIZE: usize = 1000;

type Holders = BTreeMap<String, Listed>;

/// The claim on a name that most nodes have.
struct Leader<'a> {
    listed: &'a Listed,
    /// How many nodes have the claim.
    support: usize,
    /// How many of them have it with this sequence.
    agreeing: usize,
}

/// A node that has not had the write-back of a token has another sequence. Unless a renewal has reached it, it
/// has not counted the claim either, and otherwise it is outvoted.
fn leader<'a>(votes: &'a Votes<Holders>, name: &str) -> Option<Leader<'a>> {
    let candidate = |listed: &'a Listed| {
        let copies = || {
            votes.answers.iter().filter_map(|node| node.get(name)).filter(|it| it.claim.id == listed.claim.id)
        };
        let agreeing = copies().filter(|it| it.claim.sequence == listed.claim.sequence).count();
        Leader { listed, support: copies().count(), agreeing }
    };
    let candidates = votes.answers.iter().filter_map(|node| node.get(name)).map(candidate);
    candidates.max_by_key(|it| (it.support, it.listed.counted, it.agreeing, it.listed.claim.sequence))
}

impl Redlock {
    pub(super) async fn list(&self, scan: &Scan) -> Result<Page> {
        let (names, next) = match scan {
            Scan::Name(name) => (BTreeSet::from([name.clone()]), None),
            Scan::Prefix { prefix, cursor, size, .. } => self.page(prefix, cursor.as_deref(), *size).await?,
            other => return Err(other.unsupported()),
        };
        let names = Arc::new(Vec::from_iter(names));
        let votes = self.ask(|node| {
            let names = names.clone();
            async move {
                let locks = names.iter().zip(inspect::list(&node.pool, 0, &names).await?);
                Ok(locks.filter_map(|(name, mut claims)| Some((name.clone(), claims.pop()?))).collect())
            }
        });
        let mut votes: Votes<Holders> = votes.majority().await?;
        let is_decided = |votes: &Votes<Holders>, name: &str| {
            leader(votes, name).is_none_or(|leader| leader.agreeing >= votes.quorum())
        };
        votes.linger(&self.runtime, |votes| names.iter().all(|name| is_decided(votes, name))).await;
        let queue = |name: &String| {
            let leader = leader(&votes, name).filter(|it| it.support + votes.unheard() >= votes.quorum())?;
            Some(StoredQueue::new(name.clone(), vec![leader.listed.claim.clone()]))
        };
        Ok(Page::new(names.iter().filter_map(queue).collect(), next))
    }

    /// The next names in order, and the last of them as the cursor. The nodes' own cursors would list a name
    /// once for each node, so every page scans a whole majority, which has every lock that is held.
    async fn page(
        &self,
        prefix: &str,
        after: Option<&str>,
        size: usize,
    ) -> Result<(BTreeSet<String>, Option<String>)> {
        let size = size.max(1);
        let votes = self.ask(|node| {
            let (prefix, after) = (prefix.to_owned(), after.unwrap_or_default().to_owned());
            async move {
                let server = inspect::owner(&node.pool, 0).await?;
                let (mut position, mut names) = (0, BTreeSet::new());
                loop {
                    position =
                        inspect::scan(&node.pool, &server, position, &prefix, SCAN_SIZE, &mut names).await?;
                    names = names.into_iter().filter(|name| *name > after).take(size).collect();
                    if position == 0 {
                        return Ok(names);
                    }
                }
            }
        });
        let found: BTreeSet<String> = votes.majority().await?.answers.into_iter().flatten().collect();
        let names: BTreeSet<String> = found.into_iter().take(size).collect();
        let next = names.last().filter(|_| names.len() == size).cloned();
        Ok((names, next))
    }

    pub(super) async fn examine(&self) -> Result<Diagnosis> {
        let mut votes =
            self.ask(|node| async move { diagnose::diagnose(&node.pool).await }).majority().await?;
        votes.until(|_| false).await;
        let missing =
            |error| Finding::new(Severity::Warning, format!("a Redlock node takes no part: {error}"));
        let missing: Vec<_> = votes.errors().iter().map(missing).collect();
        let mut diagnosis = diagnose::merge(votes.answers);
        diagnosis.findings.extend(missing);
        Ok(diagnosis)
    }
}
