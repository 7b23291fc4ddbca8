//! Opens streams: TCP, TLS, login and database.

use std::io;
use std::time::Duration;

use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Credentials, Runtime, Secret, Settings};
use leasehold_core::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::error::{refusal, refused_login, unexpected};

/// A proxy may silently forget a connection that is idle. After this long, one is probed before it is relied on.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(2);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A stream to a server that has answered, and accepted the login.
pub(super) struct Stream {
    pub(super) address: Address,
    pub(super) io: Box<dyn Io>,
    /// A probe that takes longer than this is slower than a new connection.
    pub(super) probe_limit: Duration,
}

/// Whose username and password are presented.
#[derive(Clone, Debug)]
pub(super) enum Login {
    Store,
    /// The password is the one that the client started with.
    Sentinel {
        username: Option<String>,
        password: Option<Secret>,
    },
}

/// How to log in to one kind of server.
#[derive(Clone, Debug)]
pub(super) struct Dialer {
    pub(super) settings: Settings,
    pub(super) login: Login,
    pub(super) database: u16,
    pub(super) runtime: Runtime,
}

impl Dialer {
    pub(super) async fn open(&self, endpoints: &Endpoints) -> Result<Stream> {
        let limit = self.settings.request_timeout;
        let (_, stream) =
            endpoints.connect(limit, Endpoints::HEAD_START, |address| self.dial(address)).await?;
        Ok(stream)
    }

    async fn dial(&self, address: Address) -> Result<Stream> {
        let mut credentials = self.settings.credentials().await?;
        if let Login::Sentinel { username, password } = &self.login {
            credentials.username = username.clone();
            credentials.password =
                credentials.other_passwords.remove("sentinel_password").or(password.clone());
        }
        let began = self.runtime.now();
        let connect = || async {
            let stream = TcpStream::connect(address.socket).await.map_err(broken)?;
            stream.set_nodelay(true).map_err(broken)?;
            Ok::<_, Error>(stream)
        };
        let mut io: Box<dyn Io> = match &credentials.tls {
            None => Box::new(connect().await?),
            #[cfg(feature = "tls")]
            Some(tls) => {
                Box::new(super::tls::secure(connect, tls, &address.endpoint, &self.settings.endpoints).await?)
            }
            #[cfg(not(feature = "tls"))]
            Some(_) => return Err(Error::misconfigured("TLS needs leasehold's cargo feature `tls`")),
        };
        self.greet(&mut io, &credentials).await?;
        let probe_limit = self.runtime.now() - began + Duration::from_millis(100);
        Ok(Stream { address, io, probe_limit })
    }

    /// Only an answer shows that an address is alive, and that TLS 1.3 has accepted the client's certificate.
    async fn greet(&self, io: &mut Box<dyn Io>, credentials: &Credentials) -> Result<()> {
        let Credentials { username, password, .. } = credentials;
        let logs_in = username.is_some() || password.is_some();
        let mut greeting = redis::pipe();
        if logs_in {
            greeting.cmd("AUTH").arg(username).arg(password.as_ref().map_or("", Secret::expose));
        } else {
            greeting.cmd("PING");
        }
        if self.database != 0 {
            greeting.cmd("SELECT").arg(self.database);
        }
        // A server that refuses the connection says why and hangs up, perhaps before this is written.
        let written =
            async { io.write_all(&greeting.get_packed_pipeline()).await.and(io.flush().await) }.await;
        let mut lines = BufReader::new(io.take(4096)).lines();
        for index in 0..greeting.len() {
            let line =
                lines.next_line().await.map_err(broken)?.ok_or_else(|| Error::unavailable("it hung up"))?;
            match line.strip_prefix('-').map(|error| error.split_once(' ').unwrap_or((error, ""))) {
                None if line.starts_with('+') => {}
                None => return Err(unexpected("the greeting was not answered as Redis does")),
                Some((code, details)) if index == 0 && logs_in => return Err(refused_login(code, details)),
                Some(("NOPERM", _)) if index == 0 => {}
                Some((code, details)) => return Err(refusal(code, details)),
            }
        }
        written.map_err(broken)
    }
}

fn broken(error: io::Error) -> Error {
    #[cfg(feature = "tls")]
    if let Some(refusal) = leasehold_core::backend::kit::tls::refusal(&error) {
        return refusal;
    }
    Error::unavailable(&error).with_source(error)
}
