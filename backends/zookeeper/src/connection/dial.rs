//! Opens connections, each with the credentials of that moment.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use leasehold_core::backend::kit::Endpoints;
use leasehold_core::backend::{Endpoint, Runtime, Settings};
use leasehold_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use zookeeper_client::{Client, Error as ZkError, SessionInfo};

use super::link::Link;
use super::login::Login;
use super::pump::Pump;
#[cfg(feature = "tls")]
use super::{tls, tunnel::Tunnel};
use crate::error::translate;

const LONGEST_REPLY: u64 = 64 * 1024;
/// The client pings within half of this, so that no proxy forgets the connection of a long session.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);

pub struct Dialer {
    pub endpoints: Endpoints,
    pub settings: Settings,
    login: Login,
    runtime: Runtime,
}

impl Dialer {
    pub fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        if settings.endpoints.is_empty() {
            return Err(Error::misconfigured("ZooKeeper needs at least one endpoint"));
        }
        match &settings.tls {
            None => {}
            #[cfg(feature = "tls")]
            Some(tls) => tls::admit(tls, &settings.endpoints)?,
            #[cfg(not(feature = "tls"))]
            Some(_) => {
                return Err(Error::misconfigured("TLS needs the `tls` feature of the leasehold crate"));
            }
        }
        // Clients start at different members, to spread the load.
        let mut endpoints = settings.endpoints.clone();
        fastrand::shuffle(&mut endpoints);
        let (endpoints, login) = (Endpoints::new(endpoints, runtime.clone()), Login::new(&settings)?);
        Ok(Self { endpoints, settings, login, runtime })
    }

    /// Asks for a session with a timeout of `ttl`.
    pub async fn new_session(&self, endpoint: &Endpoint, socket: SocketAddr, ttl: Duration) -> Result<Link> {
        let link = self.dial(endpoint, socket, ttl, None).await?;
        link.ok_or_else(|| Error::unavailable("the server granted no session"))
    }

    /// Opens a new session that can hold locks.
    pub async fn open(&self, endpoint: &Endpoint, socket: SocketAddr, ttl: Duration) -> Result<Link> {
        let link = self.new_session(endpoint, socket, ttl).await?;
        // A server before 3.6 would grant locks, and fail this request in every renewal.
        link.ask("/", Client::list_ephemerals).await?;
        Ok(link)
    }

    /// Connects, to go on with `session` or to open a new one. Gives `None` if the session has expired.
    pub async fn dial(
        &self,
        endpoint: &Endpoint,
        socket: SocketAddr,
        ttl: Duration,
        session: Option<&SessionInfo>,
    ) -> Result<Option<Link>> {
        let (credentials, opened) = (self.settings.credentials().await?, self.runtime.now());
        let connector =
            Client::connector().with_session_timeout(ttl).with_connection_timeout(LONGEST_SILENCE);
        let (mut connector, acl) = self.login.equip(connector.with_fail_eagerly(), &credentials)?;
        if let Some(session) = session {
            connector = connector.with_session(session.clone());
        }
        let connected = match &credentials.tls {
            #[cfg(feature = "tls")]
            Some(tls) if tls::is_direct(tls, endpoint, socket).await => {
                Pump::catch(
                    connector.with_tls(tls::options(tls)?).connect(&format!("tcp+tls://{endpoint}")),
                    (),
                )
                .await
            }
            #[cfg(feature = "tls")]
            Some(tls) => {
                let tunnel =
                    Tunnel::open(tls::connect(tls, endpoint, socket).await?, ttl, &self.runtime).await;
                let tunnel = tunnel
                    .map_err(|cause| Error::unavailable(format_args!("no port on loopback: {cause}")))?;
                let (connector, entrance) =
                    (connector.with_session_timeout(tunnel.watchword), tunnel.entrance);
                Pump::catch(connector.connect(&format!("tcp://{entrance}")), tunnel).await
            }
            _ => Pump::catch(connector.connect(&format!("tcp://{socket}")), ()).await,
        };
        match connected {
            Ok(connection) => Ok(Some(Link::new(
                connection,
                acl,
                opened,
                self.settings.request_timeout,
                self.runtime.clone(),
            ))),
            Err(ZkError::SessionExpired) => Ok(None),
            // The client does not say why it gave up.
            Err(ZkError::NoHosts) if session.is_none() => {
                Err(Error::unavailable(match self.command(endpoint, socket, "srvr").await? {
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
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub async fn command(&self, endpoint: &Endpoint, socket: SocketAddr, command: &str) -> Result<String> {
        #[cfg(feature = "tls")]
        if let Some(tls) = self.settings.credentials().await?.tls {
            return exchange(tls::connect(&tls, endpoint, socket).await?, command)
                .await
                .map_err(tls::failure);
        }
        let stream = TcpStream::connect(socket).await.map_err(Error::unavailable)?;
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
