//! Whether all addresses of the endpoints lead to one deployment.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::join_all;
use leasehold_core::backend::kit::Endpoints;
use leasehold_core::backend::{Endpoint, Finding, Severity};
use leasehold_core::{Error, Result};
use redis::{InfoDict, Value};

use crate::connection::{Servers, slot_ranges};

/// What the servers of one deployment have at least one of in common, and those of two have none of.
type Signs = BTreeSet<String>;

pub(super) async fn findings(servers: &Servers) -> Vec<Finding> {
    let mut addresses = Vec::new();
    for endpoint in servers.endpoints() {
        let sockets = Endpoints::resolve(endpoint, &servers.runtime, servers.request_timeout).await;
        let found: BTreeSet<_> = sockets.into_iter().flatten().collect();
        addresses.extend(found.is_empty().then(|| (endpoint, endpoint.clone())));
        addresses.extend(
            found.iter().map(|socket| (endpoint, Endpoint::new(socket.ip().to_string(), socket.port()))),
        );
    }
    if addresses.len() < 2 {
        return Vec::new();
    }
    let answers =
        join_all(addresses.iter().map(|(_, address)| signs(servers, address)).collect::<Vec<_>>()).await;
    let heard =
        || addresses.iter().zip(&answers).filter_map(|(place, signs)| Some((place, signs.as_ref().ok()?)));
    let finding = |((endpoint, address), signs): (&(&Endpoint, Endpoint), &Result<Signs>)| match signs {
        Ok(signs) => heard().next().filter(|(_, first)| first.is_disjoint(signs)).map(|((_, first), _)| {
            let message =
                format!("{first} and {address} are not one deployment, so each would grant the same lock");
            Finding::new(Severity::Error, message)
        }),
        // A name often has an address, of IPv6 say, that nothing listens on.
        Err(_) if heard().any(|((other, _), _)| other == endpoint) => None,
        Err(error) => Some(Finding::new(
            Severity::Unknown,
            format!("whether {endpoint} belongs with the other endpoints is unknown: {error}"),
        )),
    };
    addresses.iter().zip(&answers).filter_map(finding).collect()
}

async fn signs(servers: &Servers, address: &Endpoint) -> Result<Signs> {
    let connection = servers.visit(address).await?;
    let limit = servers.request_timeout;
    if let Some(master_name) = servers.master_name() {
        let (mut facts,): (HashMap<String, String>,) =
            connection.ask(redis::pipe().cmd("SENTINEL").arg("MASTER").arg(master_name), limit).await?;
        let mut fact = |name| facts.remove(name).unwrap_or_default();
        let signs = [format!("{}:{}", fact("ip"), fact("port")), fact("runid")];
        return Ok(signs.into_iter().filter(|sign| !sign.is_empty()).collect());
    }

    if servers.layout.shards() > 1
        && let Ok((slots,)) =
            connection.ask::<(Value,)>(redis::pipe().cmd("CLUSTER").arg("SLOTS"), limit).await
    {
        let nodes = slot_ranges(&slots, address).into_iter().flat_map(|(_, nodes)| nodes);
        return Ok(nodes.map(|(_, id)| id).collect());
    }
    let (info,): (InfoDict,) = connection.ask(redis::pipe().cmd("INFO"), limit).await?;
    let signs: Signs = ["master_replid", "run_id"].iter().filter_map(|field| info.get(field)).collect();
    if signs.is_empty() { Err(Error::unavailable("INFO names no run_id")) } else { Ok(signs) }
}
