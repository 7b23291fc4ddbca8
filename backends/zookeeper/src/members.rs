//! Asks every address whether it is a member of one ensemble, and what it grants.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_core::backend::Endpoint;
use leasehold_core::backend::kit::Endpoints;
use leasehold_core::{Error, Result};

use crate::connection::Link;
use crate::ensemble::Ensemble;
use crate::probe::Probe;

/// What an address has answered.
pub struct Member<'a> {
    pub endpoint: &'a Endpoint,
    pub socket: SocketAddr,
    pub ttl: Duration,
}

/// The members, and why other addresses could not be asked. Fails if they are not of one ensemble.
///
/// A member shows that by having a node which was made just now through another. Names and ids can be alike by
/// chance, and a copy of the data has all the older nodes.
pub async fn survey(ensemble: &Ensemble) -> Result<(Vec<Member<'_>>, Vec<Error>)> {
    let settings = &ensemble.dialer.settings;
    let (mut members, mut links, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for visit in join_all(settings.endpoints.iter().map(|endpoint| visit(ensemble, endpoint)))
        .await
        .into_iter()
        .flatten()
    {
        match visit {
            Ok((member, link)) => {
                members.push(member);
                links.push(link);
            }
            Err(error) => failures.push(error),
        }
    }
    let compared = compare(ensemble, &members, &links).await;
    join_all(links.into_iter().map(|link| Arc::new(link).close(settings.request_timeout))).await;
    failures.extend(compared?);
    Ok((members, failures))
}

async fn visit<'a>(ensemble: &Ensemble, endpoint: &'a Endpoint) -> Vec<Result<(Member<'a>, Link)>> {
    let Ensemble { dialer, runtime, .. } = ensemble;
    let (limit, ttl) = (dialer.settings.request_timeout, dialer.settings.ttl);
    let blame = |error: Error| Error::new(error.kind(), format_args!("{endpoint}: {error}"));
    let sockets = match Endpoints::resolve(endpoint, runtime, limit).await {
        Ok(sockets) => sockets,
        Err(error) => return vec![Err(blame(error))],
    };
    let open = async |socket| {
        let link = runtime.timeout(limit, dialer.open(endpoint, socket, ttl)).await.map_err(blame)?;
        Ok((Member { endpoint, socket, ttl: link.ttl() }, link))
    };
    join_all(sockets.into_iter().map(open)).await
}

/// Gives the reason if no node could be made.
async fn compare(ensemble: &Ensemble, members: &[Member<'_>], links: &[Link]) -> Result<Option<Error>> {
    let ([first, others @ ..], [link, their_links @ ..]) = (members, links) else { return Ok(None) };
    if others.is_empty() {
        return Ok(None);
    }
    let probe = match Probe::create(&ensemble.layout, link).await {
        Ok(probe) => probe.path,
        Err(error) => return Ok(Some(error)),
    };
    for (other, link) in others.iter().zip(their_links) {
        if !link.check(&probe).await? {
            return Err(Error::misconfigured(format_args!(
                "{} ({}) and {} ({}) are not members of one ensemble, so each would grant the same lock; \
                 correct the endpoints",
                first.endpoint, first.socket, other.endpoint, other.socket
            )));
        }
    }
    Ok(None)
}
