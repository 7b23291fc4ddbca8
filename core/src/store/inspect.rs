//! The claims of every client in one store.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Store, Topic};
use crate::backend::{ClaimId, LockBackend, Scan, StoredQueue, granted_count};
use crate::claim::Details;
use crate::{Mode, Result, Token};

/// About how many names a page covers.
const PAGE_SIZE: usize = 500;

/// A holder of a lock, or a waiter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClaimInfo {
    /// The lock's name.
    pub name: String,
    /// The configured name of the store that has the claim.
    pub store: String,
    /// With whom the claimant shares the lock.
    pub mode: Mode,
    /// Whether it holds the lock. If not, it waits.
    pub granted: bool,
    /// The token that it has, or will have when it is granted.
    pub token: Token,
    /// The label that it gave.
    pub label: Option<String>,
    /// The name of its host.
    pub host: String,
    /// The id of its process.
    pub pid: u32,
    /// When it asked for the lock, by its own clock.
    pub since: SystemTime,
    /// Whether it is another library's client, on a route with `also`. Then `label` is what that library stores of
    /// it, and `token`, `host`, `pid` and `since` mean nothing.
    pub foreign: bool,
    waited: Duration,
    pub(crate) id: ClaimId,
    /// Whether its client can be told to give it up.
    pub(crate) is_evictable: bool,
    pub(crate) moving: Option<String>,
    pub(crate) twin: Option<Token>,
}

impl ClaimInfo {
    /// How long ago it asked for the lock. Two hosts' clocks go into this.
    pub fn age(&self) -> Duration {
        self.since.elapsed().unwrap_or_default()
    }

    /// How long it has held the lock, if it does, to within a second. For the first tenth of a second of a hold,
    /// and with a backend that cannot [amend](LockBackend::amend) a claim, this includes its wait.
    pub fn held_for(&self) -> Option<Duration> {
        (self.granted && !self.foreign).then(|| self.age().saturating_sub(self.waited))
    }
}

/// A page of a store's claims.
pub(crate) struct Found {
    pub(crate) claims: Vec<ClaimInfo>,
    pub(crate) strays: Vec<String>,
    pub(crate) next: Option<String>,
}

pub(crate) fn page_under(prefix: &str, cursor: Option<String>) -> Scan {
    Scan::Prefix { prefix: prefix.into(), cursor, size: PAGE_SIZE }
}

impl Store {
    fn describe(&self, queue: StoredQueue) -> impl Iterator<Item = Result<ClaimInfo>> {
        let holders = granted_count(queue.claims.iter().map(|claim| claim.limit));
        queue.claims.into_iter().enumerate().map(move |(position, claim)| {
            let details = Details::read(&claim.details);
            Ok(ClaimInfo {
                name: queue.name.clone(),
                store: self.name.to_string(),
                mode: Mode::of(claim.limit),
                granted: position < holders,
                token: Token::new(
                    details.generation,
                    claim.sequence.saturating_add_signed(details.base.unwrap_or(0)),
                )?,
                label: details.label.map(Into::into),
                host: details.host.into(),
                pid: details.pid,
                since: UNIX_EPOCH.checked_add(Duration::from_millis(details.since)).unwrap_or(UNIX_EPOCH),
                foreign: self.is_foreign,
                waited: Duration::from_millis(details.waited.unwrap_or(0)),
                id: claim.id,
                is_evictable: details.evictable,
                moving: details.moving.map(Into::into),
                twin: details.twin,
            })
        })
    }

    pub(crate) async fn scan(self: &Arc<Self>, scan: Scan) -> Result<Found> {
        let read = |backend: Arc<dyn LockBackend>| {
            let scan = scan.clone();
            async move { backend.inspect(&scan).await }
        };
        let mut page = self.dispatcher.request((&scan).into(), read).await?;
        page.queues.sort_by(|left, right| left.name.cmp(&right.name));
        let claims = page.queues.into_iter().flat_map(|queue| self.describe(queue)).collect::<Result<_>>()?;
        Ok(Found { claims, strays: page.strays, next: page.next })
    }

    /// A name's claims, front first.
    pub(crate) async fn queue(self: &Arc<Self>, name: &str) -> Result<Vec<ClaimInfo>> {
        Ok(self.scan(Scan::Name(name.into())).await?.claims)
    }

    /// What another library says of its client that holds the name, if one does.
    pub(crate) async fn foreign_holder(self: &Arc<Self>, name: &str) -> Result<Option<String>> {
        Ok(self.queue(name).await?.into_iter().find_map(|claim| claim.label))
    }

    /// Finds the wanted claims under a prefix, and the strays on the way. It stops at the page on which it has `enough`.
    pub(crate) async fn search(
        self: &Arc<Self>,
        prefix: &str,
        enough: usize,
        wanted: impl Fn(&ClaimInfo) -> bool,
    ) -> Result<Found> {
        self.search_briefly(prefix, enough, u32::MAX, wanted).await
    }

    /// The same, but it also stops after so many pages in a row that have no claim.
    pub(crate) async fn search_briefly(
        self: &Arc<Self>,
        prefix: &str,
        enough: usize,
        most_empty_pages: u32,
        wanted: impl Fn(&ClaimInfo) -> bool,
    ) -> Result<Found> {
        let mut found = Found { claims: Vec::new(), strays: Vec::new(), next: None };
        let mut empty_pages = 0;
        loop {
            let page = self.scan(page_under(prefix, found.next)).await?;
            empty_pages = if page.claims.is_empty() { empty_pages + 1 } else { 0 };
            found.claims.extend(page.claims.into_iter().filter(&wanted));
            found.strays.extend(page.strays);
            found.next = page.next;
            if found.next.is_none() || found.claims.len() >= enough || empty_pages == most_empty_pages {
                return Ok(found);
            }
        }
    }

    /// Removes any client's claim. Returns whether it was there.
    pub(crate) async fn remove(self: &Arc<Self>, ClaimInfo { name, id, .. }: &ClaimInfo) -> Result<bool> {
        self.dispatcher
            .request(Topic::Name(name), |backend| {
                let name = name.clone();
                let id = *id;
                async move { backend.evict(&name, id).await }
            })
            .await
    }
}
