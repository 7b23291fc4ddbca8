//! Does a client's TLS for it: the client dials a port on loopback, and the tunnel carries its bytes to the server.
//!
//! The client's own TLS would install a provider of cryptography for the whole process. It also expects the
//! certificate of the very host that it dials, and dials only that host's first address.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use leasehold_core::backend::kit::tls::{self, TlsStream};
use leasehold_core::backend::{Endpoint, Runtime, Tls};
use leasehold_core::{Error, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// A client's first bytes: a length, a protocol version and a zxid. The session timeout follows.
const BEFORE_TIMEOUT: usize = 16;

/// Fails if the certificates or the names cannot be used.
pub fn validate(settings: &Tls, endpoints: &[Endpoint]) -> Result<()> {
    for endpoint in endpoints {
        tls::server_name(settings, &endpoint.host)?;
    }
    tls::client_config(settings).map(drop)
}

pub async fn connect(
    settings: &Tls,
    endpoint: &Endpoint,
    socket: SocketAddr,
) -> Result<TlsStream<TcpStream>> {
    // Files that were valid and fail now may be half-way through a rotation.
    let config = tls::client_config(settings).map_err(Error::unavailable)?;
    let stream = TcpStream::connect(socket).await.map_err(Error::unavailable)?;
    stream.set_nodelay(true).map_err(Error::unavailable)?;
    tls::handshake(config, tls::server_name(settings, &endpoint.host)?, stream).await
}

pub struct Tunnel {
    pub address: SocketAddr,
    /// The session timeout that the client must ask for. Other processes can reach the port too, and must not
    /// get a connection with this client's certificate. So one guess is allowed, at a random number.
    pub secret_timeout: Duration,
    /// Ends with the listener, which keeps the port from being taken over.
    _task: AbortOnDropHandle<TcpListener>,
}

impl Tunnel {
    /// The server is asked for a session timeout of `ttl`.
    pub async fn open(server: TlsStream<TcpStream>, ttl: Duration, runtime: &Runtime) -> Result<Self> {
        let secret = secret_millis()?;
        let no_port = |cause| Error::unavailable(format_args!("no port on loopback: {cause}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(no_port)?;
        let address = listener.local_addr().map_err(no_port)?;
        let task = runtime.spawn(async move {
            // The client learns of a failure by its connection's end.
            let _ = forward(&listener, server, secret, ttl).await;
            listener
        });
        let secret_timeout = Duration::from_millis(secret.into());
        Ok(Self { address, secret_timeout, _task: AbortOnDropHandle::new(task) })
    }
}

/// A random timeout that is positive as an `i32`, and long enough for the client not to give up by it.
fn secret_millis() -> Result<u32> {
    let mut random = [0; 4];
    tls::provider()
        .secure_random
        .fill(&mut random)
        .map_err(|_| Error::unavailable("there are no random numbers"))?;
    Ok(u32::from_be_bytes(random) >> 1 | 1 << 16)
}

async fn forward(
    listener: &TcpListener,
    mut server: TlsStream<TcpStream>,
    secret: u32,
    ttl: Duration,
) -> io::Result<()> {
    let (mut client, _) = listener.accept().await?;
    client.set_nodelay(true)?;
    let mut head = [0; BEFORE_TIMEOUT];
    client.read_exact(&mut head).await?;
    if client.read_u32().await? != secret {
        return Ok(());
    }
    let ttl = i32::try_from(ttl.as_millis()).unwrap_or(i32::MAX);
    server.write_all(&[&head[..], &ttl.to_be_bytes()].concat()).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
