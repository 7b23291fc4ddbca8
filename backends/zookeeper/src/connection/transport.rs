//! Plain TCP or TLS, for sessions and for four-letter commands.

use leasehold_core::backend::{Endpoint, Tls};
use leasehold_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use zookeeper_client::Connector;

const LONGEST_REPLY: u64 = 64 * 1024;

pub enum Transport {
    Plain,
    #[cfg(feature = "tls")]
    Tls(Box<super::tls::Certificates>),
}

impl Transport {
    pub fn new(tls: Option<&Tls>) -> Result<Self> {
        match tls {
            None => Ok(Self::Plain),
            #[cfg(feature = "tls")]
            Some(tls) => Ok(Self::Tls(Box::new(super::tls::Certificates::new(tls)?))),
            #[cfg(not(feature = "tls"))]
            Some(_) => Err(Error::misconfigured("TLS needs the `tls` feature of the leasehold crate")),
        }
    }

    /// Fails if the endpoint cannot be used with this transport.
    pub fn admit(&self, _endpoint: &Endpoint) -> Result<()> {
        match self {
            Self::Plain => Ok(()),
            #[cfg(feature = "tls")]
            Self::Tls(_) => super::tls::server_name(_endpoint).map(drop),
        }
    }

    pub fn equip(&self, connector: Connector) -> Connector {
        match self {
            Self::Plain => connector,
            #[cfg(feature = "tls")]
            Self::Tls(certificates) => connector.with_tls(certificates.options.clone()),
        }
    }

    pub fn address(&self, endpoint: &Endpoint) -> String {
        let scheme = if matches!(self, Self::Plain) { "tcp" } else { "tcp+tls" };
        format!("{scheme}://{endpoint}")
    }

    /// The reply to a four-letter command, on a connection of its own.
    pub async fn ask(&self, endpoint: &Endpoint, command: &str) -> Result<String> {
        let stream =
            TcpStream::connect((&*endpoint.host, endpoint.port)).await.map_err(Error::unavailable)?;
        match self {
            Self::Plain => Ok(exchange(stream, command).await.unwrap_or_default()),
            #[cfg(feature = "tls")]
            Self::Tls(certificates) => {
                let stream = certificates.handshake(endpoint, stream).await?;
                exchange(stream, command).await.map_err(super::tls::failure)
            }
        }
    }
}

async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, command: &str) -> std::io::Result<String> {
    // A TLS port needs a fifth byte to see that this is no TLS, and to hang up.
    stream.write_all(format!("{command}\n").as_bytes()).await?;
    stream.flush().await?;
    let mut reply = Vec::new();
    match stream.take(LONGEST_REPLY).read_to_end(&mut reply).await {
        // The server may end its reply by resetting the connection.
        Err(error) if reply.is_empty() => Err(error),
        _ => Ok(String::from_utf8_lossy(&reply).into_owned()),
    }
}
