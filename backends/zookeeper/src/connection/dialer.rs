//! Opens connections, to one endpoint at a time.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leasehold_core::backend::{Endpoint, Runtime, Settings};
use leasehold_core::{Error, ErrorKind, Result};
use zookeeper_client::{Client, Connector, Error as ZkError, SessionInfo};

use super::link::Link;
use super::pump;
use super::transport::Transport;
use crate::error::translate;
use crate::login::Login;

pub struct Dialer {
    pub transport: Transport,
    endpoints: Vec<Endpoint>,
    /// Moves on with every attempt, so the endpoint that failed last is tried last.
    turn: AtomicUsize,
    connector: Connector,
    request_timeout: Duration,
    runtime: Runtime,
}

impl Dialer {
    pub fn new(settings: &Settings, login: Option<&Login>, runtime: Runtime) -> Result<Self> {
        if settings.endpoints.is_empty() {
            return Err(Error::misconfigured("ZooKeeper needs at least one endpoint"));
        }
        let connector = Client::connector().with_session_timeout(settings.ttl).with_fail_eagerly();
        let connector = match login {
            Some(login) => login.equip(connector),
            None => connector,
        };
        let transport = Transport::new(settings.tls.as_ref())?;
        settings.endpoints.iter().try_for_each(|endpoint| transport.admit(endpoint))?;
        Ok(Self {
            connector: transport.equip(connector),
            transport,
            // Clients start at different members, to spread the load.
            turn: AtomicUsize::new(fastrand::usize(..settings.endpoints.len())),
            endpoints: settings.endpoints.clone(),
            request_timeout: settings.request_timeout,
            runtime,
        })
    }

    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// Each endpoint once, in turn.
    pub fn round(&self) -> impl Iterator<Item = &Endpoint> {
        let count = self.endpoints.len();
        let order = self.endpoints.iter().enumerate().cycle().skip(self.turn.load(Relaxed)).take(count);
        order.map(|(index, endpoint)| {
            self.turn.store(index + 1, Relaxed);
            endpoint
        })
    }

    /// Opens a new session on the first endpoint that grants one.
    pub async fn open(&self) -> Result<Link> {
        let mut causes = Vec::new();
        let mut refusal = None;
        for endpoint in self.round() {
            let began = self.runtime.now();
            let error = match self.dial(endpoint, None, self.request_timeout).await {
                Ok(link) => return Ok(link),
                // The client does not say why it gave up on an endpoint.
                Err(ZkError::NoHosts) => {
                    let left = self.request_timeout.saturating_sub(self.runtime.now() - began);
                    self.runtime.timeout(left, self.explain(endpoint)).await.unwrap_or_else(|error| error)
                }
                Err(error) => translate(error),
            };
            causes.push(format!("{endpoint}: {error}"));
            if error.kind() != ErrorKind::Unavailable {
                refusal = Some(error.kind());
            }
        }
        Err(Error::new(refusal.unwrap_or(ErrorKind::Unavailable), causes.join("; ")))
    }

    async fn explain(&self, endpoint: &Endpoint) -> Result<Error> {
        let status = self.transport.ask(endpoint, "srvr").await?;
        Ok(Error::unavailable(if status.contains("not currently serving") {
            "the member has no quorum"
        } else if status.is_empty() {
            "the connection was closed; check the port, the tls settings and the server's maxClientCnxns"
        } else {
            "the server granted no session"
        }))
    }

    /// Connects, to go on with `session` or to open a new one.
    pub async fn dial(
        &self,
        endpoint: &Endpoint,
        session: Option<&SessionInfo>,
        limit: Duration,
    ) -> Result<Link, ZkError> {
        let mut connector = self.connector.clone();
        if let Some(session) = session {
            connector = connector.with_session(session.clone());
        }
        let address = self.transport.address(endpoint);
        let opened = self.runtime.now();
        let (client, pump) = tokio::select! {
            biased;
            connected = pump::catch(connector.connect(&address)) => connected,
            () = self.runtime.sleep(limit) => return Err(ZkError::Timeout),
        };
        let unowned = || ZkError::UnexpectedError("the client started its task elsewhere".into());
        let connection = (client?, pump.ok_or_else(unowned)?);
        Ok(Link::new(endpoint.clone(), connection, opened, self.request_timeout, self.runtime.clone()))
    }
}
