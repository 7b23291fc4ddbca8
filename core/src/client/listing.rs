//! The operator's view of claims and marks: list them, clear a mark, and erase a namespace.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};

use crate::route::{Route, moving};
use crate::store::{MarkEntry, Store, Topic, page_under};
use crate::{ClaimInfo, Client, Error, ErrorKind, MAX_NAME_BYTES, Mark, Result};

fn check_prefix(prefix: &str) -> Result<()> {
    let too_long = || Err(Error::invalid(format_args!("a prefix is at most {MAX_NAME_BYTES} bytes")));
    if prefix.len() > MAX_NAME_BYTES { too_long() } else { Ok(()) }
}

/// Whether a claim in a move's new store is the second half of one of those in the old.
fn is_twin(claim: &ClaimInfo, in_old: &[ClaimInfo]) -> bool {
    in_old.iter().any(|first| Some(first.token) == claim.twin)
}

impl Client {
    /// The holders and waiters of a name, in order.
    pub async fn inspect(&self, name: &str) -> Result<Vec<ClaimInfo>> {
        let (lock, route) = self.route_of(name)?;
        let claims = async {
            let mut claims = Vec::new();
            if let Some(old) = &route.from
                && !moving::is_closed(route, name).await?
            {
                claims = old.queue(name).await?;
            }
            for store in [&route.store].into_iter().chain(&route.also) {
                claims.extend(store.queue(name).await?);
            }
            Ok(claims)
        };
        claims.await.map_err(|error: Error| error.of_lock(&lock))
    }

    /// The stores of the routes that serve any name with a prefix.
    fn stores_under(&self, prefix: &str) -> impl Iterator<Item = &Arc<Store>> {
        let under = self.routes().iter().filter(|route| route.scope.prefix.starts_with(prefix));
        let routes: Vec<_> = under.chain(self.routes().of(prefix).ok()).collect();
        self.stores().iter().filter(move |store| routes.iter().any(|route| route.uses(store)))
    }

    /// A name's route, if that uses `store`.
    fn route_in(&self, store: &Arc<Store>, name: &str) -> Option<&Arc<Route>> {
        self.routes().of(name).ok().filter(|route| route.uses(store))
    }

    /// The holders and waiters of every name with a prefix.
    pub fn list(&self, prefix: &str) -> Listing {
        let stores = self.stores_under(prefix).cloned().collect();
        Listing { client: self.clone(), prefix: prefix.into(), stores, cursor: None, strays: Vec::new() }
    }

    /// The marks of every name with a prefix, by name.
    pub async fn marks(&self, prefix: &str) -> Result<Vec<Mark>> {
        Ok(self.mark_entries(prefix).await?.into_iter().filter_map(MarkEntry::into_mark).collect())
    }

    pub(crate) async fn mark_entries(&self, prefix: &str) -> Result<Vec<MarkEntry>> {
        check_prefix(prefix)?;
        let mut marks = Vec::new();
        for store in self.stores_under(prefix) {
            let stored = store.marks_under(prefix).await?.into_iter();
            marks.extend(stored.filter(|mark| self.route_in(store, &mark.name).is_some()));
        }
        // During a move a run marks both stores.
        marks.sort_by(|left, right| (&left.name, left.age()).cmp(&(&right.name, right.age())));
        marks.dedup_by(|later, earlier| later.name == earlier.name);
        Ok(marks)
    }

    /// Removes a name's mark. Returns whether it had one.
    pub async fn clear_mark(&self, name: &str) -> Result<bool> {
        let (lock, route) = self.route_of(name)?;
        let mut cleared = false;
        for store in route.own_stores() {
            cleared |= store.clear_mark(&lock).await.map_err(|error| error.of_lock(&lock))?;
        }
        Ok(cleared)
    }

    /// Removes all that each store keeps for its namespace, unless any has claims.
    pub async fn erase_namespace(&self) -> Result<()> {
        for store in self.own_stores() {
            store.runtime.within(store.policy.request_timeout, store.releases_ended()).await;
            if let Some(claim) = store.search("", 1, |_| true).await?.claims.first() {
                let message = format_args!("the namespace is in use: lock {:?} has a claim", claim.name);
                return Err(Error::new(ErrorKind::Busy, message).in_store(&store.name));
            }
        }
        for store in self.own_stores() {
            store.dispatcher.request(Topic::Store, |backend| async move { backend.erase().await }).await?;
            store.namespace.forget();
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
    strays: Vec<String>,
}

impl Listing {
    /// The claims of up to some hundred names, each name's in order, or `None` at the end.
    ///
    /// It fails as [`Request::acquire`](crate::Request::acquire) does for a store that cannot be used. After a
    /// failure or a cancellation, the next call asks for the same page.
    pub async fn next_page(&mut self) -> Result<Option<Vec<ClaimInfo>>> {
        check_prefix(&self.prefix)?;
        while let Some(store) = self.stores.front() {
            let page = store.scan(page_under(&self.prefix, self.cursor.clone())).await?;
            let mut claims = Vec::new();
            for queue in page.claims.chunk_by(|left, right| left.name == right.name) {
                let name = &queue[0].name;
                let Some(route) = self.client.route_in(store, name) else { continue };
                let in_old = match &route.from {
                    Some(old) if queue.iter().any(|claim| claim.twin.is_some()) => old.queue(name).await?,
                    _ => Vec::new(),
                };
                claims.extend(queue.iter().filter(|claim| !is_twin(claim, &in_old)).cloned());
            }
            self.strays.extend(page.strays);
            if page.next.is_none() {
                self.stores.pop_front();
            }
            self.cursor = page.next;
            if !claims.is_empty() {
                return Ok(Some(claims));
            }
        }
        Ok(None)
    }

    /// The keys or paths that the pages so far have passed over because they are no claims. One may block a name.
    pub fn strays(&self) -> &[String] {
        &self.strays
    }

    /// The claims one by one. The stream ends after an error.
    pub fn into_stream(self) -> impl Stream<Item = Result<ClaimInfo>> + Send + Unpin {
        let pages = stream::try_unfold(self, |mut listing| async move {
            Ok::<_, Error>(listing.next_page().await?.map(|page| (stream::iter(page).map(Ok), listing)))
        });
        pages.try_flatten().boxed()
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
