//! A set of stores and routes, and its end.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use tokio_util::sync::CancellationToken;

use crate::client::Store;
use crate::name::checked_name;
use crate::route::Routes;
use crate::runtime::{Engine, Runtime};
use crate::{Error, Guarantees, Result};

/// How long dropping the last handle waits for releases that are under way.
const FLUSH: Duration = Duration::from_millis(500);

/// What `leasehold::Locks` wraps. Its methods are documented there.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    engine: Arc<Engine>,
    stores: Vec<Arc<Store>>,
    routes: Routes,
    /// Cancelled when the first of the grace periods given to `close` is over.
    grace: CancellationToken,
    closed: OnceLock<Shared<BoxFuture<'static, Result<()>>>>,
}

impl Client {
    pub(crate) fn new(engine: Arc<Engine>, stores: Vec<Arc<Store>>, routes: Routes) -> Self {
        Self(Arc::new(Inner {
            engine,
            stores,
            routes,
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
        self.0.engine.runs_elsewhere()
    }

    /// What the stores that serve a name promise.
    pub fn guarantees(&self, name: &str) -> Result<Guarantees> {
        Ok(self.routes().of(&checked_name(name)?)?.guarantees())
    }

    /// Turns waiters away, gives guards `grace` to end, and disconnects.
    pub async fn close(&self, grace: Duration) -> Result<()> {
        let (timer, over) = (self.runtime().sleep(grace), self.0.grace.clone());
        self.runtime().spawn(over.clone().run_until_cancelled_owned(timer.map(move |()| over.cancel())));
        let closed = self.0.closed.get_or_init(|| {
            self.stores().iter().for_each(|store| store.begin_close());
            let all = join_all(self.stores().iter().map(|store| store.clone().close(self.0.grace.clone())));
            let (runtime, over) = (self.runtime().clone(), self.0.grace.clone().drop_guard());
            let task = self.runtime().spawn(async move {
                let (results, _over) = (all.await, over);
                runtime.reports_written().await;
                results
            });
            async move { task.await.map_err(Error::unavailable)?.into_iter().collect() }.boxed().shared()
        });
        closed.clone().await
    }

    pub(crate) fn stores(&self) -> &[Arc<Store>] {
        &self.0.stores
    }

    pub(crate) fn routes(&self) -> &Routes {
        &self.0.routes
    }
}

impl Drop for Inner {
    /// A program that drops a guard and returns from `main` would otherwise leave the lock to expire.
    fn drop(&mut self) {
        let (stores, runtime) = (self.stores.clone(), self.engine.runtime.clone());
        if self.engine.runs_elsewhere()
            && (runtime.has_reported() || stores.iter().any(|it| it.is_releasing()))
        {
            let (done, flushed) = std::sync::mpsc::channel();
            self.engine.runtime.spawn(async move {
                join_all(stores.iter().filter(|it| it.is_releasing()).map(|store| store.releases_ended()))
                    .await;
                runtime.reports_written().await;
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
