//! Whether all endpoints lead to one cluster. Locks in two clusters would not exclude each other.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::LeaseGrantOptions;
use futures_util::future::join_all;
use leasehold_core::backend::Endpoint;
use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::{Error, Result};
use tokio::sync::watch;

use crate::connection::{Cluster, Connection};
use crate::error::Cause;
use crate::lease::{random_id, whole_seconds};

/// How long a first lock waits for members that are slow to answer. The survey then goes on in the background.
const PATIENCE: Duration = Duration::from_secs(1);

/// What a client has found out about its endpoints.
#[derive(Default)]
pub(crate) struct Survey(watch::Sender<State>);

#[derive(Default)]
struct State {
    is_running: bool,
    /// The addresses that took part in the last survey. Moving to one of them calls for no other.
    reached: HashSet<SocketAddr>,
    refusal: Option<Error>,
}

impl Survey {
    /// Fails as misconfigured if two endpoints are known to be different clusters.
    pub async fn ensure_one_cluster(&self, cluster: &Arc<Cluster>) -> Result<()> {
        let current = cluster.connect(cluster.timeout).await?;
        let mut must_wait = false;
        let starts = self.0.send_if_modified(|state| {
            // After a failover the waiters should not also wait for the member that has failed.
            must_wait = state.reached.is_empty() || state.refusal.is_some();
            let is_due = state.refusal.is_some() || !state.reached.contains(&current.address.socket);
            is_due && !std::mem::replace(&mut state.is_running, true)
        });
        if starts {
            let survey = survey(cluster.clone(), current, self.0.clone());
            cluster.runtime.spawn(cluster.closed.clone().run_until_cancelled_owned(survey));
        }
        if must_wait {
            let mut states = self.0.subscribe();
            let ended = async { states.wait_for(|state| !state.is_running).await.map(drop) };
            let _ = tokio::time::timeout(PATIENCE.min(cluster.timeout / 3), ended).await;
        }
        self.0.borrow().refusal.clone().map_or(Ok(()), Err)
    }
}

async fn survey(cluster: Arc<Cluster>, current: Arc<Connection>, state: watch::Sender<State>) {
    let endpoints = cluster.settings.endpoints.iter();
    let others =
        join_all(endpoints.map(|endpoint| open_all(&cluster, endpoint, Some(current.address.socket))));
    let members: Vec<_> = others.await.into_iter().flatten().flatten().chain([current]).collect();
    let refusal = compare(&cluster, &members).await.err().filter(|error| !error.is_retryable());
    state.send_modify(|state| {
        // The client may have stopped waiting, and begun to grant.
        if refusal.is_some() && state.refusal.is_none() {
            cluster.settings.signals.doubt();
        }
        let reached = members.iter().map(|member| member.address.socket).collect();
        *state = State { is_running: false, reached, refusal };
    });
}

/// Opens a connection to each address of an endpoint, but for `except`.
pub(crate) async fn open_all(
    cluster: &Cluster,
    endpoint: &Endpoint,
    except: Option<SocketAddr>,
) -> Vec<Result<Arc<Connection>>> {
    let Cluster { runtime, timeout, .. } = cluster;
    let blame = |error: Error| Error::new(error.kind(), format_args!("{endpoint}: {error}"));
    let sockets = match Endpoints::resolve(endpoint, runtime, *timeout).await {
        Ok(sockets) => sockets,
        Err(error) => return vec![Err(blame(error))],
    };
    let open = async |socket| {
        runtime.timeout(*timeout, cluster.open(Address::new(endpoint.clone(), socket))).await.map_err(blame)
    };
    join_all(sockets.into_iter().filter(|socket| Some(*socket) != except).map(open).collect::<Vec<_>>()).await
}

/// Fails as misconfigured if the members are of different clusters, and as unavailable if that stays unknown.
///
/// It asks each for a lease of the same id, which one cluster grants only once. Cluster ids would not tell: two installs
/// with default settings have the same.
pub(crate) async fn compare(cluster: &Cluster, members: &[Arc<Connection>]) -> Result<()> {
    if members.len() < 2 {
        return Ok(());
    }
    let id = random_id();
    // The lease must outlast every request, each of which may log in and be sent again.
    let seconds = whole_seconds(Duration::from_secs(10) + cluster.timeout * 4);
    let grant = |to: Arc<Connection>| async move {
        Ok(to.client.lease_client().grant(seconds, Some(LeaseGrantOptions::new().with_id(id))).await?)
    };
    let replies = join_all(members.iter().map(|member| member.send(cluster.timeout, grant))).await;

    let mut granters = Vec::new();
    let mut unknown = None;
    for (member, reply) in members.iter().zip(replies) {
        match reply {
            Ok(_) => granters.push(member),
            Err(failure) if failure.cause == Cause::LeaseExists => {}
            Err(failure) => unknown = Some(failure.error),
        }
    }
    let revoke = |to: Arc<Connection>| async move { Ok(to.client.lease_client().revoke(id).await?) };
    join_all(granters.iter().map(|member| member.send(cluster.timeout, revoke))).await;

    if granters.len() > 1 {
        let names: Vec<_> = granters
            .iter()
            .map(|member| format!("{} ({})", member.address, member.address.socket.ip()))
            .collect();
        return Err(Error::misconfigured(format_args!(
            "{} belong to different clusters, whose locks do not exclude each other; list the members of one in endpoints",
            names.join(" and ")
        )));
    }
    match unknown {
        Some(error) => {
            Err(Error::unavailable(format_args!("whether the endpoints are one cluster is unknown: {error}")))
        }
        None => Ok(()),
    }
}
