//! What all of one client's requests share.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Endpoint, Runtime, Settings};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::connection::{Access, Dialer, Parameter, Pool, Request};
use crate::error::Failure;
use crate::inbox::Inbox;
use crate::layout::{self, milliseconds};
use crate::listener::{Listener, Route};
use crate::options::{Failover, Options};

/// Makes a query a write that changes nothing. A standby refuses it, and a proxy sends it to the primary.
pub(crate) const ON_PRIMARY: &str = "WITH on_primary AS (DELETE FROM @schema@.leasehold_records WHERE false)";

pub(crate) struct Store {
    pub(crate) settings: Settings,
    pub(crate) failover: Option<Failover>,
    pub(crate) namespace: String,
    /// What is dialled.
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) listener: Listener,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) runtime: Runtime,
}

impl Store {
    pub(crate) fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        let options: Options = settings.options()?;
        let endpoints = options.endpoints(&settings)?;
        let inbox = Arc::new(Inbox::new(settings.signals.clone()));
        let dialer = Arc::new(Dialer::new(&settings, &options, inbox.clone(), runtime.clone())?);
        let pool = Pool::new(dialer.clone(), &endpoints);
        let route = Route::new(options.listen_endpoints()?, &endpoints);
        Ok(Self {
            listener: Listener::new(route, dialer.clone(), pool.clone(), inbox.clone(), runtime.clone()),
            failover: options.failover,
            namespace: layout::namespace(&settings),
            settings,
            endpoints,
            dialer,
            pool,
            inbox,
            runtime,
        })
    }

    /// Calls a procedure whose first parameter, which is added here, is how long it may wait for a lock.
    pub(crate) async fn call(&self, access: Access, call: &str, rest: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let patience = self.patience();
        Ok(self.run(access, call, &[&[(&patience as _, Type::INT4)], rest].concat()).await?)
    }

    /// Reads rows that are no older than the call. There are none if there are no tables.
    pub(crate) async fn read(&self, query: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let query = format!("{ON_PRIMARY} {query}");
        let confirmation = format!("CALL @schema@.leasehold_confirm({})", self.patience());
        let mut request = Request::new(Access::Existing, &query, parameters, self.settings.request_timeout);
        if self.failover == Some(Failover::Synchronous) {
            request.confirmation = Some(&confirmation);
        }
        Ok(self.pool.run(request).await?)
    }

    pub(crate) async fn run(
        &self,
        access: Access,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Failure> {
        self.pool.run(Request::new(access, statement, parameters, self.settings.request_timeout)).await
    }

    /// The server gives up on a lock before the client gives up on the server.
    fn patience(&self) -> i32 {
        milliseconds(self.settings.request_timeout / 2)
    }
}
