//! Opens connections and logs in.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Runtime, Settings};
use leasehold_core::{Error, Result};
use sha1_smol::Sha1;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use zookeeper_client::{Acl, AuthId, Client, Connector, Error as ZkError, Permission, SessionInfo};

use super::link::Link;
use super::pump;
#[cfg(feature = "tls")]
use super::tls::{self, Certificates};
use crate::error::translate;

const LONGEST_REPLY: u64 = 64 * 1024;

pub struct Dialer {
    pub endpoints: Endpoints,
    pub settings: Settings,
    runtime: Runtime,
}

impl Dialer {
    pub fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        if settings.endpoints.is_empty() {
            return Err(Error::misconfigured("ZooKeeper needs at least one endpoint"));
        }
        // Clients start at different members, to spread the load.
        let mut endpoints = settings.endpoints.clone();
        fastrand::shuffle(&mut endpoints);
        let dialer = Self { endpoints: Endpoints::new(endpoints, runtime.clone()), settings, runtime };
        dialer.connector()?;
        Ok(dialer)
    }

    /// A connector that logs in, and the ACL for the nodes of that login.
    fn connector(&self) -> Result<(Connector, Acl)> {
        let Settings { username, password, tls, ttl, .. } = &self.settings;
        let connector = Client::connector().with_session_timeout(*ttl).with_fail_eagerly();
        let connector = match tls {
            None => connector,
            #[cfg(feature = "tls")]
            Some(tls) => connector.with_tls(Certificates::new(tls, &self.settings.endpoints)?.options),
            #[cfg(not(feature = "tls"))]
            Some(_) => {
                return Err(Error::misconfigured("TLS needs the `tls` feature of the leasehold crate"));
            }
        };
        match (username, password) {
            (None, None) => Ok((connector, Acl::new(Permission::ALL, AuthId::anyone()))),
            // The server's `auth` scheme would admit the client's certificate too, and with it any password.
            (Some(user), Some(password)) if !user.contains(':') => {
                let proof = format!("{user}:{}", password.expose());
                let digest = BASE64_STANDARD.encode(Sha1::from(&proof).digest().bytes());
                let acl = Acl::new(Permission::ALL, AuthId::new("digest", &format!("{user}:{digest}")));
                Ok((connector.with_auth("digest", proof.as_bytes()), acl))
            }
            _ => Err(Error::misconfigured(
                "a ZooKeeper login needs a password, and a username without a colon",
            )),
        }
    }

    /// Connects, to go on with `session` or to open a new one. Gives `None` if the session has expired.
    pub async fn dial(&self, address: Address, session: Option<&SessionInfo>) -> Result<Option<Link>> {
        let (mut connector, acl) = self.connector()?;
        if let Some(session) = session {
            connector = connector.with_session(session.clone());
        }
        let target = match self.settings.tls {
            Some(_) => format!("tcp+tls://{address}"),
            None => format!("tcp://{}", address.socket),
        };
        let opened = self.runtime.now();
        match pump::catch(connector.connect(&target)).await {
            Ok(connection) => {
                let (timeout, runtime) = (self.settings.request_timeout, self.runtime.clone());
                Ok(Some(Link::new(address, connection, acl, opened, timeout, runtime)))
            }
            Err(ZkError::SessionExpired) => Ok(None),
            // The client does not say why it gave up.
            Err(ZkError::NoHosts) if session.is_none() => {
                Err(Error::unavailable(match self.command(&address, "srvr").await? {
                    status if status.contains("not currently serving") => "the member has no quorum",
                    status if status.is_empty() => {
                        "the connection was closed; check the port, the tls settings and the server's maxClientCnxns"
                    }
                    _ => "the server granted no session",
                }))
            }
            Err(ZkError::NoHosts) => Err(translate(ZkError::ConnectionLoss)),
            Err(error) => Err(translate(error)),
        }
    }

    /// The reply to a four-letter command, on a connection of its own.
    pub async fn command(&self, address: &Address, command: &str) -> Result<String> {
        let stream = TcpStream::connect(address.socket).await.map_err(Error::unavailable)?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.settings.tls {
            let stream = Certificates::new(tls, &[])?.handshake(&address.endpoint, stream).await?;
            return exchange(stream, command).await.map_err(tls::failure);
        }
        Ok(exchange(stream, command).await.unwrap_or_default())
    }
}

async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, command: &str) -> io::Result<String> {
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
