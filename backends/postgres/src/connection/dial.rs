//! Opens a socket, secures it as `sslmode` says, and logs in.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{Endpoint, Runtime, Settings};
use leasehold_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_postgres::config::{self, SslMode};
use tokio_postgres::{Config, NoTls};
use tokio_util::task::TaskTracker;

use super::session::{Context, Session};
use crate::error;
use crate::inbox::Inbox;
use crate::options::{ChannelBinding, Encryption, Options, is_socket};

pub(crate) struct Dialer {
    settings: Settings,
    config: Config,
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    encryption: Encryption,
    /// The host that was configured for an endpoint that is dialled. The two differ under `hostaddr`.
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    hosts: HashMap<Endpoint, String>,
    pub(super) context: Arc<Context>,
    /// How long one attempt may take.
    pub(crate) limit: Duration,
}

impl Dialer {
    pub(crate) fn new(
        settings: &Settings,
        options: &Options,
        inbox: Arc<Inbox>,
        runtime: Runtime,
    ) -> Result<Self> {
        let encryption = options.encryption(settings)?;
        #[cfg(feature = "tls")]
        if let Encryption::Always(verify) = encryption {
            // Files that cannot be used are refused now, and not at the first lock.
            super::verifier::client_config(&settings.tls.clone().unwrap_or_default(), verify)?;
        }
        #[cfg(not(feature = "tls"))]
        if let Encryption::Always(_) = encryption {
            return Err(Error::misconfigured("sslmode: turn on the `tls` feature of the leasehold crate"));
        }

        let mut config = Config::new();
        config.application_name(options.application_name());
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

        let limit = match options.connect_timeout {
            None | Some(0) => settings.request_timeout,
            Some(seconds) => Duration::from_secs(seconds.into()),
        };
        let configured = settings.endpoints.iter().map(|endpoint| endpoint.host.clone());
        let context = Context {
            lock_schema: options.lock_schema()?,
            inbox,
            signals: settings.signals.clone(),
            runtime,
            readers: TaskTracker::new(),
        };
        Ok(Self {
            settings: settings.clone(),
            config,
            encryption,
            hosts: options.endpoints(settings)?.into_iter().zip(configured).collect(),
            context: Arc::new(context),
            limit,
        })
    }

    pub(crate) fn lock_schema(&self) -> Option<&str> {
        self.context.lock_schema.as_deref()
    }

    /// Logs in to any server, with the credentials of now. A Unix socket has no `address`.
    pub(crate) async fn dial(&self, endpoint: &Endpoint, address: Option<SocketAddr>) -> Result<Session> {
        let credentials = self.settings.credentials().await?;
        let mut config = self.config.clone();
        if let Some(username) = &credentials.username {
            config.user(username);
        }
        if let Some(password) = &credentials.password {
            config.password(password.expose());
        }
        // As in libpq, `sslmode` does not apply to a socket, on which the server offers no TLS.
        let Some(address) = address.filter(|_| !is_socket(endpoint)) else {
            return self.log_in_plainly(config, open_socket(endpoint).await?).await;
        };
        #[cfg(feature = "tls")]
        if self.encryption != Encryption::Never {
            return self
                .log_in_securely(config, credentials.tls.unwrap_or_default(), endpoint, address)
                .await;
        }
        self.log_in_plainly(config, open_tcp(address).await?).await
    }

    async fn log_in_plainly<S>(&self, mut config: Config, stream: S) -> Result<Session>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        config.ssl_mode(SslMode::Disable);
        let (client, socket) = config.connect_raw(stream, NoTls).await.map_err(error::of_login)?;
        Ok(Session::start(client, socket, self.context.clone()))
    }

    #[cfg(feature = "tls")]
    async fn log_in_securely(
        &self,
        mut config: Config,
        files: leasehold_core::backend::Tls,
        endpoint: &Endpoint,
        address: SocketAddr,
    ) -> Result<Session> {
        use tokio_postgres::error::SqlState;
        use tokio_postgres::tls::MakeTlsConnect;
        use tokio_postgres_rustls::MakeRustlsConnect;

        use super::verifier;
        use crate::options::Verify;

        let (mode, verify) = match self.encryption {
            Encryption::Always(verify) => (SslMode::Require, verify),
            Encryption::IfOffered | Encryption::Never => (SslMode::Prefer, Verify::Nothing),
        };
        config.ssl_mode(mode);
        // The files were sound when the client was made, so they may be half-way through a rotation.
        let mut connector =
            MakeRustlsConnect::new(verifier::client_config(&files, verify).map_err(Error::unavailable)?);
        let name = files.server_name.as_ref().or(self.hosts.get(endpoint)).unwrap_or(&endpoint.host);
        let Ok(connector) = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut connector, name);

        let failure = match config.connect_raw(open_tcp(address).await?, connector).await {
            Ok((client, socket)) => return Ok(Session::start(client, socket, self.context.clone())),
            Err(failure) => failure,
        };
        // `pg_hba.conf` may admit this client only without TLS. A wrong password, or a connection that broke, is no
        // reason to go on in clear.
        let refuses_tls = failure.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            || verifier::is_incompatible(&failure);
        let refusal = verifier::refusal(&failure).unwrap_or_else(|| error::of_login(failure));
        if self.encryption == Encryption::IfOffered && refuses_tls {
            return self.log_in_plainly(config, open_tcp(address).await?).await.map_err(|plain| {
                if plain.is_server_full() || plain.to_string() == refusal.to_string() {
                    return plain;
                }
                Error::new(plain.kind(), format_args!("{refusal}; without TLS: {plain}"))
            });
        }
        Err(refusal)
    }

    /// Waits briefly for the sessions that were dropped to close.
    pub(crate) async fn close(&self) {
        self.context.close().await;
    }
}

async fn open_tcp(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).await.map_err(Error::unavailable)?;
    stream.set_nodelay(true).map_err(Error::unavailable)?;
    Ok(stream)
}

#[cfg(unix)]
async fn open_socket(endpoint: &Endpoint) -> Result<tokio::net::UnixStream> {
    let path = format!("{}/.s.PGSQL.{}", endpoint.host, endpoint.port);
    tokio::net::UnixStream::connect(&path)
        .await
        .map_err(|cause| Error::unavailable(format_args!("{path}: {cause}")))
}

#[cfg(not(unix))]
async fn open_socket(_endpoint: &Endpoint) -> Result<TcpStream> {
    Err(Error::misconfigured("endpoints: this system has no Unix sockets"))
}
