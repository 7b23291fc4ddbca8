//! A set of stores and routes, and its end.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};

use crate::backend::{Engine, Runtime};
use crate::request::checked_name;
use crate::route::Route;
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
    /// Longest prefix first.
    routes: Vec<Arc<Route>>,
    closed: OnceLock<Shared<BoxFuture<'static, Result<()>>>>,
}

impl Client {
    pub(crate) fn new(engine: Arc<Engine>, stores: Vec<Arc<Store>>, routes: Vec<Arc<Route>>) -> Self {
        Self(Arc::new(Inner { engine, stores, routes, closed: OnceLock::new() }))
    }

    /// Where its background work runs.
    pub fn runtime(&self) -> &Runtime {
        &self.0.engine.runtime
    }

    /// What the stores that serve a name promise.
    pub fn guarantees(&self, name: &str) -> Result<Guarantees> {
        Ok(self.route(&checked_name(name)?)?.guarantees())
    }

    /// Turns waiters away, gives guards `grace` to end, and disconnects.
    pub async fn close(&self, grace: Duration) -> Result<()> {
        let closed = self.0.closed.get_or_init(|| {
            self.stores().iter().for_each(|store| store.begin_close());
            let all = join_all(self.stores().iter().map(|store| store.clone().close(grace)));
            let task = self.runtime().spawn(all);
            async move { task.await.map_err(Error::unavailable)?.into_iter().collect() }.boxed().shared()
        });
        closed.clone().await
    }

    pub(crate) fn stores(&self) -> &[Arc<Store>] {
        &self.0.stores
    }

    pub(crate) fn routes(&self) -> &[Arc<Route>] {
        &self.0.routes
    }

    pub(crate) fn route(&self, name: &str) -> Result<&Arc<Route>> {
        self.routes().iter().find(|route| name.starts_with(&route.scope.prefix)).ok_or_else(|| {
            Error::misconfigured(format_args!("no route matches {name:?}, and there is no store \"default\""))
        })
    }
}

impl Drop for Inner {
    /// A program that drops a guard and returns from `main` would otherwise leave the lock to expire.
    fn drop(&mut self) {
        if self.engine.runs_elsewhere() && self.stores.iter().any(|store| store.is_releasing()) {
            let (stores, (done, flushed)) = (self.stores.clone(), std::sync::mpsc::channel());
            self.engine.runtime.spawn(async move {
                join_all(stores.iter().map(|store| store.releases_ended())).await;
                let _ = done.send(());
            });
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
