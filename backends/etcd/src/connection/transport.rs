//! A gRPC channel over exactly one socket.
//!
//! Left to itself, tonic replaces a broken socket without a word. The server at the other end may then be one that was
//! restored, so the channel is given one socket and no way to get another.

use std::fmt::Display;
use std::future::ready;
use std::io;

use hyper_util::rt::TokioIo;
use leasehold_core::backend::kit::Address;
#[cfg(feature = "tls")]
use leasehold_core::backend::kit::tls;
use leasehold_core::backend::{Endpoint, Tls};
use leasehold_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tonic::transport::{self, Channel};

use crate::error::{Failure, Reply};

/// Fails if no channel could ever be opened with these.
pub(super) fn validate(endpoints: &[Endpoint], tls: Option<&Tls>) -> Result<()> {
    for endpoint in endpoints {
        uri("http", endpoint)?;
    }
    match tls {
        None => Ok(()),
        #[cfg(feature = "tls")]
        Some(tls) => {
            for endpoint in endpoints {
                tls::server_name(tls, &endpoint.host)?;
            }
            tls::client_config(tls).map(drop)
        }
        #[cfg(not(feature = "tls"))]
        Some(_) => Err(Error::misconfigured("TLS needs leasehold's cargo feature \"tls\"")),
    }
}

/// Opens a channel to one address of an endpoint. `ended` is cancelled when its socket closes.
pub(super) async fn open(address: &Address, tls: Option<&Tls>, ended: CancellationToken) -> Reply<Channel> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let origin = uri(scheme, &address.endpoint).map_err(Failure::unsent)?;
    let socket = TcpStream::connect(address.socket).await.map_err(Failure::member)?;
    socket.set_nodelay(true).map_err(Failure::member)?;
    #[cfg(feature = "tls")]
    if let Some(tls) = tls {
        // The first certificates were usable, so these may be half-way through a rotation.
        let mut config = tls::client_config(tls).map_err(Failure::member)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        let name = tls::server_name(tls, &address.endpoint.host).map_err(Failure::unsent)?;
        let stream = tls::handshake(config, name, socket).await.map_err(Failure::unsent)?;
        return channel_over(stream, origin, ended).await;
    }
    channel_over(socket, origin, ended).await
}

async fn channel_over<S>(stream: S, origin: http::Uri, ended: CancellationToken) -> Reply<Channel>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    // The stream owns the guard, which is dropped when the HTTP/2 task has done with the stream.
    let guard = ended.drop_guard();
    let mut stream = Some(InspectReader::new(stream, move |_| {
        let _owned = &guard;
    }));
    let only_once = tower::service_fn(move |_| {
        ready(stream.take().map(TokioIo::new).ok_or_else(|| io::Error::other("the connection closed")))
    });
    // This address is never dialled. Requests name the origin.
    let endpoint = transport::Endpoint::from_static("http://etcd.invalid").origin(origin);
    Ok(endpoint.connect_with_connector(only_once).await.map_err(etcd_client::Error::from)?)
}

fn uri(scheme: &str, endpoint: &impl Display) -> Result<http::Uri> {
    let parsed = format!("{scheme}://{endpoint}").parse();
    parsed.map_err(|error| Error::misconfigured(format_args!("endpoint {endpoint}: {error}")))
}
