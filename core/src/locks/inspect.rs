//! The operator's view of claims: list them, and remove one.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::backend::{ClaimId, LockBackend, Scan, StoredQueue, granted_count};
use crate::claim::Details;
use crate::client::Store;
use crate::name::checked_name;
use crate::route::moving;
use crate::{Client, Error, ErrorKind, MAX_NAME_BYTES, Mode, Result, Token};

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
    id: ClaimId,
    pub(crate) moving: Option<String>,
}

impl ClaimInfo {
    /// How long ago it asked for the lock. Two hosts' clocks go into this.
    pub fn age(&self) -> Duration {
        self.since.elapsed().unwrap_or_default()
    }
}

fn describe(store: &Store, queue: StoredQueue) -> impl Iterator<Item = Result<ClaimInfo>> {
    let holders = granted_count(queue.claims.iter().map(|claim| claim.limit));
    queue.claims.into_iter().enumerate().map(move |(position, claim)| {
        let details = Details::read(&claim.details);
        Ok(ClaimInfo {
            name: queue.name.clone(),
            store: store.name.to_string(),
            mode: Mode::of(claim.limit),
            granted: position < holders,
            token: Token::new(details.generation, claim.sequence)?,
            label: details.label.map(Into::into),
            host: details.host.into(),
            pid: details.pid,
            since: UNIX_EPOCH.checked_add(Duration::from_millis(details.since)).unwrap_or(UNIX_EPOCH),
            id: claim.id,
            moving: details.moving.map(Into::into),
        })
    })
}

impl Store {
    async fn scan(self: &Arc<Self>, scan: Scan) -> Result<(Vec<ClaimInfo>, Option<String>)> {
        let read = |backend: Arc<dyn LockBackend>| {
            let scan = scan.clone();
            async move { backend.inspect(&scan).await }
        };
        let mut page = self.ask(read).await?;
        page.queues.sort_by(|left, right| left.name.cmp(&right.name));
        let claims =
            page.queues.into_iter().flat_map(|queue| describe(self, queue)).collect::<Result<_>>()?;
        Ok((claims, page.next))
    }

    async fn page(
        self: &Arc<Self>,
        prefix: &str,
        cursor: Option<String>,
    ) -> Result<(Vec<ClaimInfo>, Option<String>)> {
        self.scan(Scan::Prefix { prefix: prefix.into(), cursor, size: PAGE_SIZE }).await
    }

    /// Finds the wanted claims under a prefix. It stops at the page on which it has `enough`.
    pub(crate) async fn search(
        self: &Arc<Self>,
        prefix: &str,
        enough: usize,
        wanted: impl Fn(&ClaimInfo) -> bool,
    ) -> Result<Vec<ClaimInfo>> {
        let (mut found, mut cursor) = (Vec::new(), None);
        loop {
            let (claims, next) = self.page(prefix, cursor).await?;
            found.extend(claims.into_iter().filter(&wanted));
            if next.is_none() || found.len() >= enough {
                return Ok(found);
            }
            cursor = next;
        }
    }
}

impl Client {
    /// The holders and waiters of a name, in order.
    pub async fn inspect(&self, name: &str) -> Result<Vec<ClaimInfo>> {
        let route = self.routes().of(&checked_name(name)?)?;
        let mut claims = Vec::new();
        if let Some(old) = &route.from
            && !moving::is_closed(route, name).await?
        {
            claims = old.scan(Scan::Name(name.into())).await?.0;
        }
        claims.extend(route.store.scan(Scan::Name(name.into())).await?.0);
        Ok(claims)
    }

    /// The holders and waiters of every name with a prefix.
    pub fn list(&self, prefix: &str) -> Listing {
        let under = self.routes().iter().filter(|route| route.scope.prefix.starts_with(prefix));
        let routes: Vec<_> = under.chain(self.routes().of(prefix).ok()).collect();
        let stores = self.stores().iter().filter(|store| routes.iter().any(|route| route.uses(store)));
        Listing {
            client: self.clone(),
            prefix: prefix.into(),
            stores: stores.cloned().collect(),
            cursor: None,
        }
    }

    /// Removes the claim on `name` that has this token. Returns whether there was one.
    pub async fn evict(&self, name: &str, token: Token) -> Result<bool> {
        let name = checked_name(name)?;
        let route = self.routes().of(&name)?;
        for store in [&route.store].into_iter().chain(&route.from) {
            let (claims, _) = store.scan(Scan::Name(name.to_string())).await?;
            if let Some(id) = claims.iter().find(|claim| claim.token == token).map(|claim| claim.id) {
                let evict = |backend: Arc<dyn LockBackend>| {
                    let name = name.clone();
                    async move { backend.evict(&name, id).await }
                };
                return store.ask(evict).await;
            }
        }
        Ok(false)
    }

    /// Removes all that each store keeps for its namespace, unless any has claims.
    pub async fn erase_namespace(&self) -> Result<()> {
        for store in self.stores() {
            store.runtime.within(store.policy.request_timeout, store.releases_ended()).await;
            if let Some(claim) = store.search("", 1, |_| true).await?.first() {
                let message = format_args!("the namespace is in use: lock {:?} has a claim", claim.name);
                return Err(Error::new(ErrorKind::Busy, message).in_store(&store.name));
            }
        }
        for store in self.stores() {
            store.ask(|backend| async move { backend.erase().await }).await?;
            store.forget_record();
        }
        Ok(())
    }
}

/// The claims under a prefix, a page at a time. It is no snapshot, but shows every claim that lasts throughout.
pub struct Listing {
    client: Client,
    prefix: String,
    stores: VecDeque<Arc<Store>>,
    cursor: Option<String>,
}

impl Listing {
    /// The claims of up to some hundred names, each name's in order, or `None` at the end.
    ///
    /// It fails as [`Request::acquire`](crate::Request::acquire) does for a store that cannot be used. After a
    /// failure or a cancellation, the next call asks for the same page.
    pub async fn next_page(&mut self) -> Result<Option<Vec<ClaimInfo>>> {
        if self.prefix.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format_args!("a prefix is at most {MAX_NAME_BYTES} bytes")));
        }
        while let Some(store) = self.stores.front() {
            let (mut claims, next) = store.page(&self.prefix, self.cursor.clone()).await?;
            claims.retain(|claim| self.client.routes().of(&claim.name).is_ok_and(|route| route.uses(store)));
            if next.is_none() {
                self.stores.pop_front();
            }
            self.cursor = next;
            if !claims.is_empty() {
                return Ok(Some(claims));
            }
        }
        Ok(None)
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
