//! A request for one lock or several, and its terms.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::hold::Hold;
use super::holdings::Holdings;
use super::take::take;
use super::terms::Terms;
use crate::name::{Names, checked_name, checked_names};
use crate::{Client, Error, ErrorKind, Guard, Mode, MultiGuard, Outcome, Result, Token, Tokens};

/// A request for a lock, or with `G` = [`MultiGuard`] for several. Nothing happens until it is acquired or run.
#[must_use = "a request does nothing until it is acquired or run"]
pub struct Request<G = Guard> {
    /// Sorted and distinct. One order for all callers rules out deadlock.
    names: Result<Names>,
    pub(super) terms: Terms,
    client: Client,
    owner: Option<Arc<Holdings<Hold>>>,
    guard: PhantomData<fn() -> G>,
}

impl Client {
    /// Starts a request for one lock.
    pub fn request(&self, name: &str) -> Request {
        Request::new(self, checked_name(name).map(|name| [name].into()))
    }

    /// Starts a request for several locks.
    pub fn request_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Request<MultiGuard> {
        Request::new(self, checked_names(names))
    }
}

impl<G> Request<G> {
    fn new(client: &Client, names: Result<Names>) -> Self {
        Self { names, terms: Terms::default(), client: client.clone(), owner: None, guard: PhantomData }
    }

    pub(crate) fn owned_by(mut self, holdings: &Arc<Holdings<Hold>>) -> Self {
        self.owner = Some(holdings.clone());
        self
    }

    /// Applies [`Guard::limit_hold`] at the grant, so that it binds a caller that is blocked by then.
    pub(crate) fn must_progress(mut self, limit: Option<Duration>) -> Self {
        self.terms.must_progress = limit;
        self
    }

    /// Gives up after this long, whatever the store does, and whether or not the call is polled. A grant that has not
    /// been polled for by then is given back. The default is no limit.
    ///
    /// The limit includes the first round trip and connecting, so one shorter than those fails as
    /// [`Unavailable`](ErrorKind::Unavailable). Zero means not to queue, and gives the store one `request_timeout`
    /// to answer.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.terms.wait = Some(limit);
        self
    }

    /// Bounds the wait, the work and the answer together, as for a request that must be answered by then.
    ///
    /// The call gives up at `deadline` as at a [wait](Self::wait) limit, the lock is lost and freed then as at
    /// [`max_hold`](Self::max_hold), and a release that is not answered by then goes on in the background.
    pub fn deadline(mut self, deadline: impl Into<tokio::time::Instant>) -> Self {
        self.terms.deadline = Some(deadline.into());
        self
    }

    /// Loses the guard and frees the lock this long after the grant. The route's `max_hold` applies if shorter.
    pub fn max_hold(mut self, limit: Duration) -> Self {
        self.terms.max_hold = Some(limit);
        self
    }

    /// Keeps the lock until this long after the grant, even if the guard ends sooner. It may not exceed
    /// `max_hold`.
    ///
    /// [`Guard::release`] waits it out. After a drop the client keeps the lock in the background, and if the
    /// process ends first the lock expires with its TTL.
    pub fn min_hold(mut self, least: Duration) -> Self {
        self.terms.min_hold = Some(least);
        self
    }

    /// Sets with whom the lock is shared. The default is [`Mode::Exclusive`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.terms.mode = mode;
        self
    }

    /// Takes the lock as a reader. Readers queue behind a waiting writer, so no writer starves.
    pub fn shared(self) -> Self {
        self.mode(Mode::Shared)
    }

    /// Takes one of `count` permits, from 1 to [`MAX_PERMITS`](crate::MAX_PERMITS).
    pub fn permits(self, count: u32) -> Self {
        self.mode(Mode::Permits(count))
    }

    /// Stores up to [`MAX_LABEL_BYTES`](crate::MAX_LABEL_BYTES) of text with the claim, for those who inspect the lock.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.terms.label = Some(label.into().into());
        self
    }

    /// Fails as [`Unsupported`](ErrorKind::Unsupported) unless the name is routed to a CP store.
    pub fn require_cp(mut self) -> Self {
        self.terms.require_cp = true;
        self
    }
}

impl Request<Guard> {
    /// Waits for the lock. Calls are served in the order in which they reach the store.
    ///
    /// # Errors
    ///
    /// - [`Busy`](ErrorKind::Busy): the wait limit passed while others had the lock.
    /// - [`Unavailable`](ErrorKind::Unavailable): the store did not answer within the retries or the wait limit.
    /// - [`Overloaded`](ErrorKind::Overloaded): the call would have to wait, and `max_waiters` others do. Or its
    ///   wait limit passed behind this client's other calls, with the lock not known to be held.
    /// - [`InvalidInput`](ErrorKind::InvalidInput), [`Unsupported`](ErrorKind::Unsupported): the request's terms.
    /// - [`Denied`](ErrorKind::Denied), [`Misconfigured`](ErrorKind::Misconfigured), [`Closed`](ErrorKind::Closed).
    ///
    /// # Cancel safety
    ///
    /// Once polled, the call goes on in the background. Dropping the future gives up its place in the queue, and undoes a grant that was on its way.
    pub async fn acquire(self) -> Result<Guard> {
        take(&self.client, self.names?, self.terms, self.owner)
            .await?
            .pop()
            .ok_or_else(|| Error::invalid("a request needs a name"))
    }

    /// Takes the lock if that needs no waiting, and otherwise returns `None`. With a [wait](Self::wait) limit,
    /// it waits that long first. It otherwise fails, and is cancelled, as [`acquire`](Self::acquire).
    pub async fn try_acquire(mut self) -> Result<Option<Guard>> {
        self.terms.wait.get_or_insert(Duration::ZERO);
        unless_busy(self.acquire().await)
    }

    /// Takes the lock, gives its token to `work`, and [runs](Guard::run) the future that this returns. It fails
    /// as [`acquire`](Self::acquire). Cancelling it drops the work and then releases the lock.
    pub async fn run<F: Future>(self, work: impl FnOnce(Token) -> F) -> Result<Outcome<F::Output>> {
        let guard = self.acquire().await?;
        let token = guard.token();
        Ok(guard.run(async move { work(token).await }).await)
    }
}

impl Request<MultiGuard> {
    /// Waits for all the locks, under one wait limit. It fails, and is cancelled, as a request for one lock, and
    /// then holds none of them.
    pub async fn acquire(self) -> Result<MultiGuard> {
        take(&self.client, self.names?, self.terms, self.owner)
            .await
            .map(|guards| MultiGuard(guards.into_vec()))
    }

    /// Takes all the locks if that needs no waiting, and otherwise returns `None`. With a [wait](Self::wait)
    /// limit, it waits that long first. It otherwise fails, and is cancelled, as `acquire`.
    pub async fn try_acquire(mut self) -> Result<Option<MultiGuard>> {
        self.terms.wait.get_or_insert(Duration::ZERO);
        unless_busy(self.acquire().await)
    }

    /// Takes the locks, gives their tokens to `work`, and [runs](MultiGuard::run) the future that this returns.
    /// It fails as `acquire`. Cancelling it drops the work and then releases the locks.
    pub async fn run<F: Future>(self, work: impl FnOnce(Tokens) -> F) -> Result<Outcome<F::Output>> {
        let guard = self.acquire().await?;
        let tokens = guard.tokens();
        Ok(guard.run(async move { work(tokens).await }).await)
    }
}

pub(super) fn unless_busy<G>(result: Result<G>) -> Result<Option<G>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
        result => result.map(Some),
    }
}

impl<G> fmt::Debug for Request<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("names", &self.names)
            .field("mode", &self.terms.mode)
            .finish_non_exhaustive()
    }
}
