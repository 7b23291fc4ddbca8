//! Opens connections, each with the credentials of that moment.

use std::net::SocketAddr;
use std::time::Duration;

use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Endpoint, Runtime, Settings};
use leasehold_core::{Error, Result};
use zookeeper_client::{Client, Error as ZkError, SessionInfo};

use super::command::explain_refusal;
use super::io_task::IoTask;
use super::link::Link;
use super::login::Login;
#[cfg(feature = "tls")]
use super::tunnel::{self, Tunnel};
use crate::error::translate;

/// The client pings within half of this, so that no proxy forgets the connection of a long session.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);
/// How often in a row a server that turns out to serve is asked for a session. It may have been full a moment before.
const MOST_REFUSALS: usize = 4;

enum Dialled {
    Connected(Box<Link>),
    Expired,
    /// The connection failed or was closed.
    Refused,
}

pub struct Dialer {
    pub endpoints: Endpoints,
    pub settings: Settings,
    pub runtime: Runtime,
    login: Login,
}

impl Dialer {
    pub fn new(settings: Settings, runtime: Runtime) -> Result<Self> {
        if settings.endpoints.is_empty() {
            return Err(Error::misconfigured("ZooKeeper needs at least one endpoint"));
        }
        match &settings.tls {
            None => {}
            #[cfg(feature = "tls")]
            Some(tls) => tunnel::validate(tls, &settings.endpoints)?,
            #[cfg(not(feature = "tls"))]
            Some(_) => {
                return Err(Error::misconfigured("TLS needs the `tls` feature of the leasehold crate"));
            }
        }
        // Clients start at different members, to spread the load.
        let mut endpoints = settings.endpoints.clone();
        fastrand::shuffle(&mut endpoints);
        let endpoints = Endpoints::new(endpoints, runtime.clone());
        let login = Login::new(&settings)?;
        Ok(Self { endpoints, settings, runtime, login })
    }

    /// How long one step may take in a session of this timeout. It leaves time for another endpoint, if there is one.
    pub fn patience(&self, ttl: Duration) -> Duration {
        let share = if self.settings.endpoints.len() > 1 { ttl / 5 } else { ttl / 2 };
        share.min(self.settings.request_timeout)
    }

    /// Asks for a session with a timeout of `ttl`.
    pub async fn new_session(&self, endpoint: &Endpoint, socket: SocketAddr, ttl: Duration) -> Result<Link> {
        for _ in 0..MOST_REFUSALS {
            if let Dialled::Connected(link) = self.dial(endpoint, socket, ttl, None).await? {
                return Ok(*link);
            }
            if let Some(cause) = explain_refusal(&self.settings, endpoint, socket, &self.runtime).await {
                return Err(cause);
            }
        }
        Err(Error::unavailable("the server granted no session"))
    }

    /// Goes on with a session. Gives `None` if it has expired.
    pub async fn resume(
        &self,
        address: &Address,
        ttl: Duration,
        session: &SessionInfo,
    ) -> Result<Option<Link>> {
        match self.dial(&address.endpoint, address.socket, ttl, Some(session)).await? {
            Dialled::Connected(link) => Ok(Some(*link)),
            Dialled::Expired => Ok(None),
            Dialled::Refused => Err(translate(ZkError::ConnectionLoss)),
        }
    }

    /// Connects, to go on with `session` or to open a new one.
    ///
    /// Each connection is a new client, which tells the server of no zxid that it has seen. A server that was restored
    /// from a backup would otherwise refuse it.
    async fn dial(
        &self,
        endpoint: &Endpoint,
        socket: SocketAddr,
        ttl: Duration,
        session: Option<&SessionInfo>,
    ) -> Result<Dialled> {
        let credentials = self.settings.credentials().await?;
        let opened = self.runtime.now();
        let connector =
            Client::connector().with_session_timeout(ttl).with_connection_timeout(LONGEST_SILENCE);
        let (mut connector, acl) = self.login.apply(connector.with_fail_eagerly(), &credentials)?;
        if let Some(session) = session {
            connector = connector.with_session(session.clone());
        }
        let connected = match &credentials.tls {
            #[cfg(feature = "tls")]
            Some(tls) => {
                let server = tunnel::connect(tls, endpoint, socket).await?;
                let tunnel = Tunnel::open(server, ttl, &self.runtime).await?;
                let url = format!("tcp://{}", tunnel.address);
                let connector = connector.with_session_timeout(tunnel.secret_timeout);
                IoTask::start(connector.connect(&url), tunnel, &self.runtime).await
            }
            _ => IoTask::start(connector.connect(&format!("tcp://{socket}")), (), &self.runtime).await,
        };
        match connected {
            Ok(connection) => {
                let server = (endpoint.clone(), socket);
                let request_timeout = self.settings.request_timeout;
                let link = Link::new(connection, server, acl, opened, request_timeout, self.runtime.clone());
                Ok(Dialled::Connected(Box::new(link)))
            }
            Err(ZkError::SessionExpired) => Ok(Dialled::Expired),
            Err(ZkError::NoHosts) => Ok(Dialled::Refused),
            Err(error) => Err(translate(error)),
        }
    }
}
