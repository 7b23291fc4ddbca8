//! Lists the claims that a majority may hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{ClaimId, Page, Scan, StoredClaim, StoredQueue};

use super::nodes::Redlock;
use super::quorum::Votes;
use crate::inspect::{page, read};
use crate::layout::Kind;
use crate::scan::Names;
use crate::stored::StoredLock;

/// How many keys one `SCAN` looks at.
const SCAN_SIZE: usize = 1000;

type Locks = BTreeMap<String, Option<StoredLock>>;

/// The claim on a name that most nodes have.
struct Leader<'a> {
    claim: &'a StoredClaim,
    counted: bool,
    /// How many nodes have the claim.
    support: usize,
    /// How many of them have it with this sequence.
    agreeing: usize,
}

/// A node that has not had the write-back of a token has another sequence. Unless a renewal has reached it, it
/// has not counted the claim either, and otherwise it is outvoted.
fn leader<'a>(votes: &'a Votes<Locks>, name: &str) -> Option<Leader<'a>> {
    let locks = || votes.answers.iter().filter_map(|node| node.get(name)?.as_ref());
    let candidate = |lock: &'a StoredLock| {
        let claim = lock.claims.first()?;
        let copies = || locks().filter_map(|it| it.claims.first()).filter(|it| it.id == claim.id);
        let agreeing = copies().filter(|it| it.sequence == claim.sequence).count();
        Some(Leader { claim, counted: lock.counted, support: copies().count(), agreeing })
    };
    locks().filter_map(candidate).max_by_key(|it| (it.support, it.counted, it.agreeing, it.claim.sequence))
}

impl Redlock {
    pub(super) async fn list(&self, scan: &Scan) -> Result<Page> {
        let (names, next) = match scan {
            Scan::Name(name) => (BTreeSet::from([name.clone()]), None),
            Scan::Prefix { prefix, cursor, size, .. } => self.page(prefix, cursor.as_deref(), *size).await?,
            other => return Err(other.unsupported()),
        };
        let names = Arc::new(names);
        let votes = self.ask(|node| {
            let names = names.clone();
            async move { read(&node.pool, Kind::Lock, &names, StoredLock::parse).await }
        });
        let mut votes = votes.majority().await?;
        let is_decided = |votes: &Votes<Locks>, name: &str| {
            leader(votes, name).is_none_or(|leader| leader.agreeing >= votes.quorum())
        };
        votes.linger(&self.runtime, |votes| names.iter().all(|name| is_decided(votes, name))).await;
        let mut page = Page::new(Vec::new(), next);
        for name in names.iter() {
            match leader(&votes, name).filter(|it| it.support + votes.unheard() >= votes.quorum()) {
                Some(leader) => page.queues.push(StoredQueue::new(name.clone(), vec![leader.claim.clone()])),
                None if votes.veto(|node| matches!(node.get(name), Some(None))) => {
                    page.strays.push(self.layout.key(Kind::Lock, name))
                }
                None => {}
            }
        }
        Ok(page)
    }

    /// The next names in order. The nodes' own cursors would list a name once for each node, so the first page
    /// scans a whole majority, which has every lock that is held, and keeps the other names for later pages.
    ///
    /// A cursor is `LISTING:NAME`. If another listing has taken its place, the scan is repeated from that name on.
    async fn page(&self, prefix: &str, cursor: Option<&str>, size: usize) -> Result<Names> {
        let kept = self.unlisted.lock().take_if(|(next, _)| Some(next.as_str()) == cursor);
        let mut rest = match kept {
            Some((_, rest)) => rest,
            None => {
                self.names(prefix, cursor.and_then(|it| it.split_once(':')).unwrap_or_default().1).await?
            }
        };
        let names: BTreeSet<_> = std::iter::from_fn(|| rest.pop_first()).take(size.max(1)).collect();
        let next =
            names.last().filter(|_| !rest.is_empty()).map(|last| format!("{}:{last}", ClaimId::random()));
        if let Some(next) = &next {
            *self.unlisted.lock() = Some((next.clone(), rest));
        }
        Ok((names, next))
    }

    async fn names(&self, prefix: &str, after: &str) -> Result<BTreeSet<String>> {
        let votes = self.ask(|node| {
            let prefix = prefix.to_owned();
            async move {
                let (mut names, mut cursor) = page(&node.pool, Kind::Lock, &prefix, None, SCAN_SIZE).await?;
                while let Some(next) = cursor {
                    let more;
                    (more, cursor) = page(&node.pool, Kind::Lock, &prefix, Some(&next), SCAN_SIZE).await?;
                    names.extend(more);
                }
                Ok(names)
            }
        });
        Ok(votes
            .majority()
            .await?
            .answers
            .into_iter()
            .flatten()
            .filter(|name| name.as_str() > after)
            .collect())
    }
}
