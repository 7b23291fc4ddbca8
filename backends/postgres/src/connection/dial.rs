//! One connection: its login, and its requests, one at a time.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{Endpoint, Runtime, Settings};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedSender;
use tokio_postgres::config::{self, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Row};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::error::{self, Failure, column};
use crate::options::{ChannelBinding, Options};

/// How long a connection that is dropped has to say goodbye.
const FAREWELL: Duration = Duration::from_millis(100);

/// A statement's parameter. With its type given, a request takes one round trip and names no statement.
pub(crate) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// Where a connection's notifications go.
pub(crate) type Inbox = Option<UnboundedSender<String>>;

pub(crate) struct Dialer {
    settings: Settings,
    config: Config,
    runtime: Runtime,
    drivers: TaskTracker,
    /// How long one attempt may take.
    pub(crate) limit: Duration,
}

/// It closes when it is dropped. No cancel request is ever sent: one that ends the wait for a standby would
/// make a commit visible that a failover can lose.
pub(crate) struct Connection {
    client: Client,
    warning: Arc<Mutex<Option<String>>>,
    _driver: DropGuard,
}

impl Dialer {
    pub(crate) fn new(settings: &Settings, options: &Options, runtime: Runtime) -> Result<Self> {
        let (mut config, uses_tls) = (Config::new(), options.uses_tls(settings)?);
        if uses_tls {
            #[cfg(feature = "tls")]
            super::tls::connector(&settings.tls.clone().unwrap_or_default())?;
            #[cfg(not(feature = "tls"))]
            return Err(Error::misconfigured("sslmode: turn on the `tls` feature of the leasehold crate"));
        } else if options.channel_binding == Some(ChannelBinding::Require) {
            return Err(Error::misconfigured("channel_binding: `require` needs TLS"));
        }
        config.ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable });
        config.application_name(options.application_name.as_deref().unwrap_or("leasehold"));
        config.channel_binding(match options.channel_binding {
            Some(ChannelBinding::Disable) => config::ChannelBinding::Disable,
            Some(ChannelBinding::Prefer) | None => config::ChannelBinding::Prefer,
            Some(ChannelBinding::Require) => config::ChannelBinding::Require,
        });
        if let Some(database) = &settings.path {
            config.dbname(database);
        }
        if let Some(options) = &options.options {
            config.options(options);
        }
        let limit = options.connect_timeout.filter(|seconds| *seconds > 0);
        let limit = limit.map_or(settings.request_timeout, |seconds| Duration::from_secs(seconds.into()));
        Ok(Self { settings: settings.clone(), config, runtime, drivers: TaskTracker::new(), limit })
    }

    /// Logs in to any server, with the credentials of now.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(crate) async fn dial(&self, endpoint: &Endpoint, at: SocketAddr, inbox: Inbox) -> Result<Connection> {
        let (login, mut config) = (self.settings.credentials().await?, self.config.clone());
        if let Some(username) = &login.username {
            config.user(username);
        }
        if let Some(password) = &login.password {
            config.password(password.expose());
        }
        let socket = TcpStream::connect(at).await.map_err(Error::unavailable)?;
        socket.set_nodelay(true).map_err(Error::unavailable)?;
        #[cfg(feature = "tls")]
        if config.get_ssl_mode() == SslMode::Require {
            use tokio_postgres::tls::MakeTlsConnect;
            let tls = login.tls.unwrap_or_default();
            // The files were sound when the client was made, so they may be half-way through a rotation.
            let mut connector = super::tls::connector(&tls).map_err(Error::unavailable)?;
            let name = tls.server_name.as_ref().unwrap_or(&endpoint.host);
            let Ok(connector) = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut connector, name);
            let opened = config.connect_raw(socket, connector).await;
            let refusal = |error| super::tls::refusal(&error).unwrap_or_else(|| error::of_login(error));
            return Ok(self.drive(opened.map_err(refusal)?, inbox));
        }
        Ok(self.drive(config.connect_raw(socket, NoTls).await.map_err(error::of_login)?, inbox))
    }

    /// Like [`dial`](Self::dial), but refuses a standby, whose answers may be old.
    pub(crate) async fn primary(
        &self,
        endpoint: &Endpoint,
        at: SocketAddr,
        inbox: Inbox,
    ) -> Result<Connection> {
        let connection = self.dial(endpoint, at, inbox).await?;
        if connection.is_standby().await? {
            Err(Error::unavailable("it is a standby"))
        } else {
            Ok(connection)
        }
    }

    fn drive<S, T>(
        &self,
        (client, mut socket): (Client, tokio_postgres::Connection<S, T>),
        inbox: Inbox,
    ) -> Connection
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (warning, dropped) = (Arc::<Mutex<Option<String>>>::default(), CancellationToken::new());
        let connection =
            Connection { client, warning: warning.clone(), _driver: dropped.clone().drop_guard() };
        let messages = async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                match (message, &inbox) {
                    (AsyncMessage::Notification(news), Some(inbox)) => {
                        drop(inbox.send(news.payload().into()))
                    }
                    (AsyncMessage::Notice(notice), _) if *notice.code() == SqlState::WARNING => {
                        *warning.lock() = Some(notice.message().into());
                    }
                    _ => {}
                }
            }
        };
        let runtime = self.runtime.clone();
        self.runtime.spawn(self.drivers.track_future(async move {
            tokio::select! {
                biased;
                () = messages => {}
                () = async { dropped.cancelled().await; runtime.sleep(FAREWELL).await } => {}
            }
        }));
        connection
    }

    /// Waits briefly for the connections that were dropped to close.
    pub(crate) async fn close(&self) {
        self.drivers.close();
        let _ = tokio::time::timeout(FAREWELL, self.drivers.wait()).await;
    }
}

impl Connection {
    /// Runs a statement. A warning fails it: that is all the server says when it gives up waiting for a standby.
    pub(crate) async fn query(
        &self,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Failure> {
        self.warning.lock().take();
        let rows = self.client.query_typed(statement, parameters).await?;
        match self.warning.lock().take() {
            None => Ok(rows),
            Some(warning) => {
                Err(Failure::Broken(Error::unavailable(format_args!("a commit is in doubt: {warning}"))))
            }
        }
    }

    /// Runs statements as one transaction.
    pub(crate) async fn script(&self, statements: &str) -> Result<(), Failure> {
        Ok(self.client.batch_execute(statements).await?)
    }

    /// Not through [`query`](Self::query), as a server may greet with a warning.
    pub(crate) async fn is_standby(&self) -> Result<bool> {
        let rows = self.client.query_typed("SELECT pg_is_in_recovery() AS standby", &[]).await;
        column(rows.map_err(error::of_login)?.first(), "standby")
    }

    /// Whether it still leads to the server.
    pub(crate) async fn answers(&self) -> bool {
        self.client.check_connection().await.is_ok()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.client.is_closed()
    }
}
