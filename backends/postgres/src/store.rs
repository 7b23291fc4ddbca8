//! What all of one client's requests share.

use std::sync::Arc;

use leasehold_core::backend::{Runtime, Settings};
use leasehold_core::{Error, Result};
use tokio::sync::Semaphore;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::claims::Claims;
use crate::connection::{Dialer, IfAbsent, Listener, Parameter, Pool, Statement, Turn};
use crate::layout::{self, milliseconds};
use crate::options::{Failover, Options};

/// How many connections listings and the record may take.
const ERRANDS: usize = 2;

pub(crate) struct Store {
    pub(crate) settings: Settings,
    pub(crate) failover: Option<Failover>,
    pub(crate) namespace: String,
    pub(crate) pool: Arc<Pool>,
    pub(crate) listener: Listener,
    pub(crate) claims: Claims,
    pub(crate) runtime: Runtime,
    errands: Semaphore,
}

impl Store {
    pub(crate) fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        let options: Options = settings.options()?;
        if settings.endpoints.is_empty() {
            return Err(Error::misconfigured("endpoints: name the server, such as \"127.0.0.1:5432\""));
        }
        let pool = Pool::new(Dialer::new(&settings, &options, runtime.clone())?, &settings, runtime.clone());
        Ok(Self {
            listener: Listener::new(options.listen_endpoints(&settings)?, pool.clone(), runtime.clone()),
            failover: options.failover,
            namespace: layout::namespace(&settings),
            claims: Claims::default(),
            errands: Semaphore::new(ERRANDS),
            settings,
            pool,
            runtime,
        })
    }

    /// Calls a procedure whose first parameter, which is added here, is how long it may wait for a lock.
    pub(crate) async fn call(
        &self,
        if_absent: IfAbsent,
        call: &str,
        rest: &[Parameter<'_>],
    ) -> Result<Vec<Row>> {
        let patience = milliseconds(self.settings.request_timeout);
        self.errand(if_absent, &[(call, &[&[(&patience as _, Type::INT4)], rest].concat())]).await
    }

    /// Reads rows that are no older than the call. There are none if the layout is absent.
    pub(crate) async fn read(&self, query: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let patience = milliseconds(self.settings.request_timeout);
        let patience = [(&patience as _, Type::INT4)];
        let mut statements = vec![(query, parameters)];
        if self.failover == Some(Failover::Synchronous) {
            statements.push(("CALL leasehold_confirm($1)", &patience));
        }
        self.errand(IfAbsent::NoRows, &statements).await
    }

    pub(crate) async fn errand(&self, if_absent: IfAbsent, statements: &[Statement<'_>]) -> Result<Vec<Row>> {
        let limit = self.settings.request_timeout;
        let turn = async { self.errands.acquire().await.map_err(Error::unavailable) };
        let _turn = self.runtime.timeout(limit, turn).await?;
        self.pool.run(Turn::Last, limit, if_absent, statements).await
    }
}
