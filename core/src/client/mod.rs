//! A set of stores and routes, its end, and what an operator does with it.

pub(crate) mod builder;
pub(crate) mod check;
mod evict;
pub(crate) mod listing;
pub(crate) mod recovery;
mod route_notes;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use crate::name::checked_name;
use crate::route::{Route, Routes};
use crate::runtime::{Engine, Runtime};
use crate::store::Store;
use crate::{Error, Guarantees, Result};

/// How long dropping the last handle waits for releases that are under way.
const FLUSH: Duration = Duration::from_millis(500);

/// What `leasehold::Locks` wraps. Its methods are documented there.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    engine: Arc<Engine>,
    stores: Vec<Arc<Store>>,
    routes: Arc<Routes>,
    /// Cancelled when `close` is first called.
    closing: CancellationToken,
    /// Cancelled when the first of the grace periods given to `close` is over.
    grace: CancellationToken,
    /// Made by the first call of `close`, and filled when the stores are closed.
    closed: OnceLock<Arc<OnceLock<Result<()>>>>,
}

impl Client {
    fn new(engine: Arc<Engine>, stores: Vec<Arc<Store>>, routes: Routes) -> Self {
        route_notes::start(&stores, &routes);
        Self(Arc::new(Inner {
            engine,
            stores,
            routes: Arc::new(routes),
            closing: CancellationToken::new(),
            grace: CancellationToken::new(),
            closed: OnceLock::new(),
        }))
    }

    /// Where its background work runs.
    pub fn runtime(&self) -> &Runtime {
        &self.0.engine.runtime
    }

    /// Whether its background work goes on while the current thread blocks.
    pub fn runs_elsewhere(&self) -> bool {
        self.runtime().runs_elsewhere()
    }

    /// What the stores that serve a name promise.
    pub fn guarantees(&self, name: &str) -> Result<Guarantees> {
        Ok(self.routes().of(&checked_name(name)?)?.guarantees())
    }

    /// Fails if the client is closing, or a store seems to be down or grants nothing. It makes no request.
    pub fn health(&self) -> Result<()> {
        self.runtime().ensure_not_inherited()?;
        if self.0.closing.is_cancelled() {
            return Err(Error::closed());
        }
        self.stores().iter().try_for_each(|store| store.health())
    }

    /// Resolves once `close` has been called.
    pub fn closing(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.closing.clone().cancelled_owned()
    }

    /// Turns waiters away, gives guards `grace` to end, disconnects, and ends the client's thread.
    pub async fn close(&self, grace: Duration) -> Result<()> {
        self.runtime().ensure_not_inherited()?;
        let over = self.0.grace.clone();
        let timer = self.runtime().sleep(grace).map(move |()| over.cancel());
        self.runtime().spawn(self.0.grace.clone().run_until_cancelled_owned(timer));
        let outcome = self.0.closed.get_or_init(|| self.begin_close());
        self.0.engine.stopped().await;
        outcome.get().cloned().unwrap_or(Ok(()))
    }

    fn begin_close(&self) -> Arc<OnceLock<Result<()>>> {
        for store in self.stores() {
            store.begin_close();
        }
        self.0.closing.cancel();
        let grace = self.0.grace.clone();
        let stores_closed = join_all(self.stores().iter().map(|store| store.clone().close(grace.clone())));
        let engine = self.0.engine.clone();
        let outcome = Arc::new(OnceLock::new());
        let result = outcome.clone();
        let close = async move {
            let _ = result.set(stores_closed.await.into_iter().collect());
            grace.cancel();
            engine.runtime.reports_written().await;
            engine.stop();
        };
        self.runtime().post_task(|| close);
        outcome
    }

    pub(crate) fn stores(&self) -> &[Arc<Store>] {
        &self.0.stores
    }

    /// The stores that keep leasehold's own locks, and so a record.
    fn own_stores(&self) -> impl Iterator<Item = &Arc<Store>> {
        self.stores().iter().filter(|store| !store.is_foreign)
    }

    pub(crate) fn routes(&self) -> &Arc<Routes> {
        &self.0.routes
    }

    /// A name that is within the limits, and its route.
    fn route_of(&self, name: &str) -> Result<(Arc<str>, &Arc<Route>)> {
        let name = checked_name(name)?;
        let route = self.routes().of(&name)?;
        Ok((name, route))
    }
}

impl Drop for Inner {
    /// A program that drops a guard and returns from `main` would otherwise leave the lock to expire.
    fn drop(&mut self) {
        let runtime = self.engine.runtime.clone();
        if runtime.is_inherited() {
            // Their drops would wake the parent's thread, through descriptors that the fork shares.
            std::mem::forget((self.engine.clone(), self.stores.clone()));
        } else if runtime.runs_elsewhere() && self.closed.get().is_none() {
            let stores = self.stores.clone();
            let (done, flushed) = std::sync::mpsc::channel();
            let flush = async move {
                join_all(stores.iter().map(|store| store.releases_ended())).await;
                join_all(stores.iter().map(|store| store.namespace.record_losses())).await;
                runtime.reports_written().await;
                let _ = done.send(());
            };
            // As a message, it comes after the ends of all guards.
            self.engine.runtime.post_task(|| flush);
            let _ = flushed.recv_timeout(FLUSH);
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let routes = self.routes().iter().map(|route| (&route.scope.prefix, &route.store.name));
        f.debug_map().entries(routes).finish()
    }
}
