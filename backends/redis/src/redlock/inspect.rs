//! Lists the claims that a majority may hold, and examines the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Diagnosis, Finding, Page, Scan, Severity, StoredClaim, StoredQueue};

use super::Redlock;
use super::quorum::Votes;
use crate::{diagnose, inspect};

/// How many keys one `SCAN` looks at.
const SCAN_SIZE: usize = 1000;

type Holders = BTreeMap<String, StoredClaim>;

/// The claim on a name that most nodes have, and on how many. A node that missed the write-back of its token
/// has another sequence, and is outvoted.
fn leader<'a>(votes: &'a Votes<Holders>, name: &str) -> Option<(usize, &'a StoredClaim)> {
    let support =
        |claim: &StoredClaim| votes.count(|node| node.get(name).is_some_and(|it| it.id == claim.id));
    let claims = votes.answers.iter().filter_map(|node| node.get(name));
    let agreeing = |claim: &StoredClaim| {
        votes
            .count(|node| node.get(name).is_some_and(|it| (it.id, it.sequence) == (claim.id, claim.sequence)))
    };
    claims
        .map(|claim| (support(claim), claim))
        .max_by_key(|(count, claim)| (*count, agreeing(claim), claim.sequence))
}

impl Redlock {
    pub(crate) async fn inspect(&self, scan: &Scan) -> Result<Page> {
        let (names, next) = match scan {
            Scan::Name(name) => (BTreeSet::from([name.clone()]), None),
            Scan::Prefix { prefix, cursor, size, .. } => self.page(prefix, cursor.as_deref(), *size).await?,
            other => return Err(other.unsupported()),
        };
        let names = Arc::new(names);
        let votes = self.ask(|node| {
            let names = names.clone();
            async move {
                let queues = inspect::read(node.pool(), &names).await?;
                Ok(queues
                    .into_iter()
                    .filter_map(|mut queue| Some((queue.name, queue.claims.pop()?)))
                    .collect())
            }
        });
        let mut votes: Votes<Holders> = votes.majority().await?;
        let is_decided = |votes: &Votes<Holders>, name: &str| {
            leader(votes, name).is_none_or(|(count, _)| count >= votes.quorum())
        };
        votes.linger(&self.runtime, |votes| names.iter().all(|name| is_decided(votes, name))).await;
        let queue = |name: &String| {
            let (_, claim) =
                leader(&votes, name).filter(|(count, _)| count + votes.unheard() >= votes.quorum())?;
            Some(StoredQueue::new(name.clone(), vec![claim.clone()]))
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
                let server = node.keyspace.locate(None).await?;
                let (mut position, mut names) = (0, BTreeSet::new());
                loop {
                    position =
                        inspect::scan(node.pool(), &server, position, &prefix, SCAN_SIZE, &mut names).await?;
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

    pub(crate) async fn diagnose(&self) -> Result<Diagnosis> {
        let mut votes =
            self.ask(|node| async move { diagnose::diagnose(node.pool()).await }).majority().await?;
        votes.until(|_| false).await;
        let missing =
            |error| Finding::new(Severity::Warning, format!("a Redlock node takes no part: {error}"));
        let missing: Vec<_> = votes.errors().iter().map(missing).collect();
        let mut diagnosis = diagnose::merge(votes.answers);
        diagnosis.findings.extend(missing);
        Ok(diagnosis)
    }
}
