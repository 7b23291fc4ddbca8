//! Finds the server of a key, and talks to it.

mod cluster;
mod dial;
mod pool;
mod sentinel;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use cluster::Cluster;
pub(crate) use dial::Dialer;
use leasehold_core::Result;
use leasehold_core::backend::{Endpoint, Runtime};
pub(crate) use pool::{Pool, Reply, Request};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{FromRedisValue, Pipeline, Value};
pub(crate) use sentinel::Sentinels;

use crate::error::{closed, decode, from_client, from_server};
use crate::layout::{Layout, Shard};

/// How the server of a key is found.
#[derive(Debug)]
pub(crate) enum Locator {
    Fixed(Arc<Endpoint>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

/// One set of keys and the way to it: a primary, a cluster, or one node of Redlock.
#[derive(Debug)]
pub(crate) struct Keyspace {
    pub(crate) locator: Locator,
    pub(crate) dialer: Dialer,
    pub(crate) layout: Arc<Layout>,
    pub(crate) runtime: Runtime,
    pub(crate) ttl: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) min_replicas: u32,
}

impl Keyspace {
    /// The server to ask about a shard, or about no key in particular.
    pub(crate) async fn locate(&self, shard: Option<Shard>) -> Result<Arc<Endpoint>> {
        match &self.locator {
            Locator::Fixed(server) => Ok(server.clone()),
            Locator::Sentinel(sentinels) => sentinels.primary().await,
            Locator::Cluster(cluster) => cluster.node_for(shard).ok_or_else(closed),
        }
    }

    /// Reports a server that failed, so that the next request looks for another.
    pub(crate) fn leave(&self, server: &Arc<Endpoint>) {
        match &self.locator {
            Locator::Fixed(_) => {}
            Locator::Sentinel(sentinels) => sentinels.doubt(),
            Locator::Cluster(cluster) => cluster.leave(server),
        }
    }

    /// Resolves once it is known that another server has taken this one's place.
    pub(crate) async fn replaced(&self, server: &Endpoint) {
        match &self.locator {
            Locator::Sentinel(sentinels) => sentinels.replaced(server).await,
            _ => pending().await,
        }
    }

    pub(crate) fn close(&self) {
        if let Locator::Sentinel(sentinels) = &self.locator {
            sentinels.close();
        }
    }
}

/// Sends plain commands, and reads their replies as a tuple.
async fn exchange<T: FromRedisValue>(
    connection: &mut MultiplexedConnection,
    commands: &Pipeline,
    server: &Endpoint,
) -> Result<T> {
    let replies = connection.req_packed_commands(commands, 0, commands.len()).await;
    let replies = replies.map_err(|error| from_client(server, &error))?;
    match replies.iter().find(|reply| matches!(reply, Value::ServerError(_))) {
        Some(Value::ServerError(error)) => Err(from_server(server, error)),
        _ => decode(Value::Array(replies)),
    }
}
