//! Which name a server's certificate must bear.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use leasehold_core::backend::kit::tls::{TlsStream, client_config, handshake, server_name};
use leasehold_core::backend::{Endpoint, Tls};
use leasehold_core::{Error, ErrorKind, Result};
use tokio::net::TcpStream;

/// The certificate must bear `server_name` if that is set, and otherwise the server's host. A server that was
/// announced by its IP address may bear one of the configured hosts instead.
pub(super) async fn secure<F: Future<Output = Result<TcpStream>>>(
    connect: impl Fn() -> F,
    tls: &Tls,
    server: &Endpoint,
    configured: &[Endpoint],
) -> Result<TlsStream<TcpStream>> {
    // The files were sound when the client was made, so they may be halfway through a rotation.
    let config = Arc::new(client_config(tls).map_err(Error::unavailable)?);
    let is_address = |endpoint: &Endpoint| endpoint.host.parse::<IpAddr>().is_ok();
    let mut other_hosts = BTreeSet::new();
    if tls.server_name.is_none() && is_address(server) && !configured.contains(server) {
        other_hosts.extend(configured.iter().filter(|it| !is_address(it)).map(|it| it.host.as_str()));
    }
    let mut host = server.host.as_str();
    loop {
        let error = match handshake(config.clone(), server_name(tls, host)?, connect().await?).await {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        match other_hosts.pop_first() {
            Some(other) if error.kind() == ErrorKind::Misconfigured => host = other,
            _ => return Err(error),
        }
    }
}
