//! Carries a client's bytes over a connection that it could not have opened itself.
//!
//! The client expects the certificate of the very host that it dials, and dials only that host's first address.
//! For any other pair of address and name, it dials a port on loopback, and the tunnel does the TLS.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use leasehold_core::backend::Runtime;
use rustls::crypto::aws_lc_rs;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::client::TlsStream;
use tokio_util::task::AbortOnDropHandle;

/// A client's first bytes: a length, a protocol version and a zxid. The session timeout follows.
const BEFORE_TIMEOUT: usize = 16;

pub struct Tunnel {
    pub entrance: SocketAddr,
    /// The session timeout that the client must ask for. Other processes can reach the entrance too, and must not
    /// get a connection with this client's certificate. So one guess is allowed, at a random number.
    pub watchword: Duration,
    /// Ends with the listener, which keeps the port from being taken over.
    _task: AbortOnDropHandle<(TcpListener, io::Result<()>)>,
}

impl Tunnel {
    /// The server is asked for a session timeout of `ttl`.
    pub async fn open(
        mut server: TlsStream<TcpStream>,
        ttl: Duration,
        runtime: &Runtime,
    ) -> io::Result<Self> {
        let mut random = [0; 4];
        aws_lc_rs::default_provider().secure_random.fill(&mut random).map_err(|_| io::ErrorKind::Other)?;
        let watchword = u32::from_be_bytes(random) >> 1 | 1 << 16;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let entrance = listener.local_addr()?;
        let task = runtime.spawn(async move {
            let carry = async {
                let ((mut client, _), mut head) = (listener.accept().await?, [0; BEFORE_TIMEOUT]);
                client.set_nodelay(true)?;
                client.read_exact(&mut head).await?;
                if client.read_u32().await? == watchword {
                    let ttl = i32::try_from(ttl.as_millis()).unwrap_or(i32::MAX);
                    server.write_all(&[&head[..], &ttl.to_be_bytes()].concat()).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
                }
                Ok(())
            };
            let ended = carry.await;
            (listener, ended)
        });
        Ok(Self {
            entrance,
            watchword: Duration::from_millis(watchword.into()),
            _task: AbortOnDropHandle::new(task),
        })
    }
}
