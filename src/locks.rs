//! The handle through which an application takes locks.

use std::time::Duration;

use leasehold_core::Client;

use crate::backend::Runtime;
use crate::{
    ClaimInfo, Cutover, Election, Guarantees, Guard, Listing, Mark, MultiGuard, Owner, Pause, Report,
    Request, Result, Token,
};

const DEFAULT_GRACE: Duration = Duration::from_secs(5);

/// A client of the configured stores. Make one per process and clone it: clones share connections.
///
/// It has a thread of its own, which sends every request and keeps every limit, also while the application's runtime
/// is blocked. After `fork()`, the child's copy fails as [`Closed`](crate::ErrorKind::Closed) and touches nothing.
/// Dropping the last clone and guard waits up to half a second for releases that are under way.
#[derive(Clone, Debug)]
pub struct Locks(pub(crate) Client);

#[doc(hidden)]
impl From<Client> for Locks {
    fn from(client: Client) -> Self {
        Self(client)
    }
}

impl Locks {
    /// Waits for an exclusive lock, without limit. A name is any text of 1 to 512 bytes.
    ///
    /// It fails as [`Request::acquire`]: above all as [`Unavailable`](crate::ErrorKind::Unavailable) once the
    /// retries are spent. Cancelling it gives up its place in the queue, and undoes a grant that was on its way.
    pub async fn lock(&self, name: impl AsRef<str>) -> Result<Guard> {
        self.request(name).acquire().await
    }

    /// Takes an exclusive lock, or returns `None` if it is held or waited for. It fails, and is cancelled, as
    /// [`lock`](Self::lock).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let first = locks.try_lock("order/7").await?;
    /// let duplicate = locks.try_lock("order/7").await?;
    /// assert!(first.is_some() && duplicate.is_none());
    /// # Ok(()) }
    /// ```
    pub async fn try_lock(&self, name: impl AsRef<str>) -> Result<Option<Guard>> {
        self.request(name).try_acquire().await
    }

    /// Waits for several exclusive locks, all or none, in any stores. It fails, and is cancelled, as
    /// [`lock`](Self::lock).
    ///
    /// They are taken in one order whatever order they are named in, so such calls cannot deadlock. A name
    /// given twice counts once, and there may be 1 to [`MAX_LOCKS_PER_REQUEST`](crate::MAX_LOCKS_PER_REQUEST).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let accounts = locks.lock_all(["account/bob", "account/ann"]).await?;
    /// assert!(accounts.is_held() && accounts.token("account/ann").is_some());
    /// accounts.release().await
    /// # }
    /// ```
    pub async fn lock_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<MultiGuard> {
        self.request_all(names).acquire().await
    }

    /// Starts a request for a lock on terms of your own.
    ///
    /// Work under a lock, cancelled if the lock is lost:
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let request = locks.request("report").wait(Duration::from_secs(2)).max_hold(Duration::from_secs(60));
    /// let outcome = request.run(|token| async move { format!("written under {token}") }).await?;
    /// assert!(outcome.into_result()?.starts_with("written"));
    /// # Ok(()) }
    /// ```
    ///
    /// A read-write lock, and a semaphore:
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let _reader = locks.request("prices").shared().acquire().await?;
    /// let _another = locks.request("prices").shared().acquire().await?;
    /// assert!(locks.try_lock("prices").await?.is_none());
    ///
    /// let _first = locks.request("exports").permits(2).acquire().await?;
    /// let _second = locks.request("exports").permits(2).acquire().await?;
    /// assert!(locks.request("exports").permits(2).try_acquire().await?.is_none());
    /// # Ok(()) }
    /// ```
    ///
    /// A short job that a host with a late clock must not run again:
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let job = locks.request("nightly").min_hold(Duration::from_secs(30)).try_acquire().await?;
    /// drop(job);
    /// assert!(locks.try_lock("nightly").await?.is_none());
    /// # Ok(()) }
    /// ```
    pub fn request(&self, name: impl AsRef<str>) -> Request {
        self.0.request(name.as_ref())
    }

    /// Starts a request for several locks, as in [`lock_all`](Self::lock_all), on terms of your own.
    pub fn request_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Request<MultiGuard> {
        self.0.request_all(names)
    }

    /// Makes an identity that can take a lock which it already has.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let owner = locks.owner();
    /// let outer = owner.lock("cart/9").await?;
    /// let inner = owner.lock("cart/9").await?;
    /// assert_eq!(outer.token(), inner.token());
    /// outer.release().await?;
    /// assert!(inner.is_held() && locks.try_lock("cart/9").await?.is_none());
    /// # Ok(()) }
    /// ```
    pub fn owner(&self) -> Owner {
        self.0.owner()
    }

    /// The leader election of this name.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let election = locks.election("scheduler");
    /// let term = election.campaign("10.0.0.7:8080").await?;
    ///
    /// let mut watch = election.watch();
    /// assert_eq!(watch.changed().await?.and_then(|leader| leader.label).as_deref(), Some("10.0.0.7:8080"));
    /// term.resign().await?;
    /// assert!(watch.changed().await?.is_none());
    /// # Ok(()) }
    /// ```
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        self.0.election(name.as_ref())
    }

    /// The holders and then the waiters of a lock, in order. Each client has at most 8 waiters for a name in the
    /// store, and keeps the rest to itself. During a move, the old store's claims come first, and a holder has
    /// one in each store. [`list`](Self::list) shows those two as one.
    ///
    /// It fails as [`Request::acquire`] does for a bad name or a store that cannot be used. Cancelling it changes
    /// nothing.
    pub async fn inspect(&self, name: impl AsRef<str>) -> Result<Vec<ClaimInfo>> {
        self.0.inspect(name.as_ref()).await
    }

    /// The holders and waiters of every lock whose name starts with `prefix`, a page at a time.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let guard = locks.request("import/3").label("stuck").acquire().await?;
    ///
    /// let mut listing = locks.list("import/");
    /// while let Some(claims) = listing.next_page().await? {
    ///     for claim in claims {
    ///         println!("{} is claimed by {} on {} for {:?}", claim.name, claim.pid, claim.host, claim.age());
    ///         assert!(locks.evict_now(&claim.name, claim.token).await?);
    ///     }
    /// }
    /// assert_eq!(guard.lost().await, leasehold::Loss::Removed);
    /// # Ok(()) }
    /// ```
    pub fn list(&self, prefix: impl AsRef<str>) -> Listing {
        self.0.list(prefix.as_ref())
    }

    /// Has the claim with this token given up, and so never a later holder's, and waits until it is gone. Returns
    /// whether it was there. Readers that were placed together may share a token, and go together.
    ///
    /// Its guard has ended before the next is granted. That takes up to a TTL: the holder is lost within a quarter of
    /// it, and then has half of it to stop its work. An evicted waiter queues again.
    ///
    /// It fails as [`inspect`](Self::inspect), and as [`Unsupported`](crate::ErrorKind::Unsupported) for a claim of
    /// an earlier release. After another failure or a cancellation the claim may yet go.
    pub async fn evict(&self, name: impl AsRef<str>, token: Token) -> Result<bool> {
        self.0.evict(name.as_ref(), token).await
    }

    /// Removes the claim with this token at once, for a holder that is known to be dead. Returns whether it was there.
    ///
    /// The next waiter is granted at once. A holder that lives may take a third of its TTL to notice, and until then
    /// the lock has two. It fails as [`inspect`](Self::inspect), and then the claim may be gone or not.
    pub async fn evict_now(&self, name: impl AsRef<str>, token: Token) -> Result<bool> {
        self.0.evict_now(name.as_ref(), token).await
    }

    /// The stores that have lost data, and grant nothing until every lost lease has ended. It fails as
    /// [`inspect`](Self::inspect).
    pub async fn pauses(&self) -> Result<Vec<Pause>> {
        self.0.pauses().await
    }

    /// Ends the pause of each store that has one, for when no holder of a lost lock can be left. Returns the names of
    /// those stores. It fails as [`inspect`](Self::inspect).
    pub async fn resume(&self) -> Result<Vec<String>> {
        self.0.resume().await
    }

    /// Brings namespaces on etcd and ZooKeeper to the layout whose tokens follow the clock. Returns the names of the
    /// stores that it changed. It cannot be undone, and clients of earlier releases are refused from then on.
    ///
    /// It fails as [`inspect`](Self::inspect), and is safe to repeat.
    pub async fn upgrade(&self) -> Result<Vec<String>> {
        self.0.upgrade().await
    }

    /// The marks that runs [once per period](Request::once_per) have left on names that start with `prefix`, by name.
    /// It fails as [`inspect`](Self::inspect).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> leasehold::Result<()> {
    /// # let locks = leasehold::Locks::in_memory()?;
    /// let report = || locks.request("report/daily").once_per(Duration::from_secs(20 * 3600)).try_acquire();
    /// report().await?.expect("it has never run").complete().await?;
    /// assert!(report().await?.is_none());
    ///
    /// assert_eq!(locks.marks("report/").await?.len(), 1);
    /// assert!(locks.clear_mark("report/daily").await?);
    /// assert!(report().await?.is_some());
    /// # Ok(()) }
    /// ```
    pub async fn marks(&self, prefix: impl AsRef<str>) -> Result<Vec<Mark>> {
        self.0.marks(prefix.as_ref()).await
    }

    /// Removes a name's mark, so that its work is due at once. Returns whether it had one. It fails as
    /// [`inspect`](Self::inspect).
    pub async fn clear_mark(&self, name: impl AsRef<str>) -> Result<bool> {
        self.0.clear_mark(name.as_ref()).await
    }

    /// What the store that serves a name promises. On a route with `from`, what both stores do. It fails if no
    /// store serves the name.
    pub fn guarantees(&self, name: impl AsRef<str>) -> Result<Guarantees> {
        self.0.guarantees(name.as_ref())
    }

    /// Takes, renews, hands over and releases a scratch lock in every store, and reports the state of each store, route
    /// and move. Failures are part of the report. It changes no record, generation or lock of the application's.
    pub async fn check(&self) -> Report {
        self.0.check().await
    }

    /// Prepares the cutover of the route that has `from` and exactly this prefix.
    pub fn cutover(&self, prefix: impl AsRef<str>) -> Cutover {
        self.0.cutover(prefix.as_ref())
    }

    /// Removes all that each store keeps for its namespace, recorded generations and moves included. It is for
    /// throwaway namespaces that no other client uses any more.
    ///
    /// It fails as [`Busy`](crate::ErrorKind::Busy) if any has a claim. After another failure or a
    /// cancellation, call it again.
    pub async fn erase_namespace(&self) -> Result<()> {
        self.0.erase_namespace().await
    }

    /// Whether locks can be had, as far as the client knows. It makes no request, so it suits a readiness probe.
    ///
    /// It fails as [`Unavailable`](crate::ErrorKind::Unavailable) if a store's circuit breaker is open, its last
    /// request has just failed, or it is [paused](Self::pauses), and as [`Closed`](crate::ErrorKind::Closed) once
    /// [`close`](Self::close) has been called.
    pub fn health(&self) -> Result<()> {
        self.0.health()
    }

    /// Resolves once [`close`](Self::close) has been called on any clone, so that holders can finish within its grace.
    pub fn closing(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.closing()
    }

    /// [Closes](Self::close_within) the client with a grace period of 5 seconds. It fails, and is cancelled, as
    /// that does.
    pub async fn close(&self) -> Result<()> {
        self.close_within(DEFAULT_GRACE).await
    }

    /// Closes the client and all of its clones. Waiters and new calls fail as [`Closed`](crate::ErrorKind::Closed).
    ///
    /// Guards get `grace` to end. One that outlasts it is marked lost. If its work stops at that, as under `run`, it is
    /// released. Otherwise it is left to expire, so no lock is freed under running work. That is no failure of this
    /// call. Releases may use the rest of the grace, for as long as the store answers them. Of several calls, the grace that ends first counts. It returns within `grace`, `request_timeout` and half a second.
    ///
    /// It fails as [`Unavailable`](crate::ErrorKind::Unavailable) if releases went unanswered, and the client is
    /// closed all the same. If it is cancelled, closing goes on in the background.
    pub async fn close_within(&self, grace: Duration) -> Result<()> {
        self.0.close(grace).await
    }

    /// The client's clock and thread, for the conformance suite.
    #[doc(hidden)]
    pub fn runtime(&self) -> &Runtime {
        self.0.runtime()
    }
}
