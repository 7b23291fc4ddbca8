//! Asks every address of an endpoint which server it leads to.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::Result;
use leasehold_core::backend::Endpoint;
use leasehold_core::backend::kit::Endpoints;

use crate::error::{Failure, column, only_row};
use crate::options::is_socket;
use crate::store::Store;

pub(crate) struct Server {
    pub(crate) endpoint: Endpoint,
    /// What a primary and its standbys have in common, if it may be read.
    pub(crate) system: Option<i64>,
    /// If it is a primary, when it was started. That tells two apart.
    pub(crate) primary: Option<i64>,
}

/// The servers of each endpoint, in order. An endpoint fails only if none of its addresses answers within `limit`.
pub(crate) async fn survey(store: &Store, limit: Duration) -> Vec<Result<Vec<Server>>> {
    join_all(store.endpoints.iter().map(|endpoint| visit(store, endpoint, limit))).await
}

async fn visit(store: &Store, endpoint: &Endpoint, limit: Duration) -> Result<Vec<Server>> {
    let addresses = match is_socket(endpoint) {
        true => vec![None],
        false => Endpoints::resolve(endpoint, &store.runtime, limit).await?.into_iter().map(Some).collect(),
    };
    let visits =
        addresses.into_iter().map(|address| store.runtime.timeout(limit, identify(store, endpoint, address)));
    let mut visits = join_all(visits).await;
    if visits.iter().any(Result::is_ok) {
        visits.retain(Result::is_ok);
    }
    visits.into_iter().collect()
}

async fn identify(store: &Store, endpoint: &Endpoint, address: Option<SocketAddr>) -> Result<Server> {
    let session = store.dialer.dial(endpoint, address).await?;
    let site = session.site().await?;
    let system = match session.query("SELECT system_identifier FROM pg_control_system()", &[]).await {
        Ok(rows) => Some(column(&only_row(rows)?, "system_identifier")?),
        Err(Failure::Broken(error)) => return Err(error),
        Err(_) => None,
    };
    Ok(Server { endpoint: endpoint.clone(), system, primary: (!site.is_standby).then_some(site.started) })
}
