//! Opens streams: TCP, TLS, login and database.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::kit::{Address, Endpoints};
use leasehold_core::backend::{Credentials, Runtime, Secret, Settings};
use leasehold_core::{Error, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::socket::{Lookout, Socket};
use crate::error::{refusal, refused_login, unexpected};

/// A proxy may silently forget a connection that is idle. After this long, one is probed before it is relied on.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(2);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A stream to a server that has answered, and accepted the login.
pub(super) struct Stream {
    pub(super) address: Address,
    pub(super) io: Box<dyn Io>,
    /// The switch of its [`Socket`].
    pub(super) lookout: Arc<Mutex<Lookout>>,
    /// A probe that takes longer than this is slower than a new connection.
    pub(super) probe_limit: Duration,
}

/// How to log in to one kind of server.
#[derive(Clone, Debug)]
pub(super) struct Dialer {
    pub(super) settings: Settings,
    /// A username and a password in place of the store's.
    pub(super) login: Option<(Option<String>, Option<Secret>)>,
    pub(super) database: u16,
    pub(super) runtime: Runtime,
}

impl Dialer {
    /// Call it on the client's runtime.
    pub(super) async fn open(&self, endpoints: &Endpoints) -> Result<Stream> {
        let (limit, dial) = (self.settings.request_timeout, |address| self.dial(address));
        Ok(endpoints.connect(limit, Endpoints::HEAD_START, dial).await?.1)
    }

    async fn dial(&self, address: Address) -> Result<Stream> {
        let (mut credentials, lookout) =
            (self.settings.credentials().await?, Arc::new(Mutex::new(Lookout::Reactor)));
        if let Some(login) = &self.login {
            (credentials.username, credentials.password) = login.clone();
        }
        let began = self.runtime.now();
        let connect = || async {
            let stream = TcpStream::connect(address.socket).await.map_err(broken)?;
            stream.set_nodelay(true).map_err(broken)?;
            Ok::<_, Error>(Socket::new(stream, lookout.clone()))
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
        Ok(Stream {
            address,
            io,
            lookout,
            probe_limit: self.runtime.now() - began + Duration::from_millis(100),
        })
    }

    /// Only an answer shows that an address is alive, and that TLS 1.3 has accepted the client's certificate.
    async fn greet(&self, io: &mut Box<dyn Io>, credentials: &Credentials) -> Result<()> {
        let Credentials { username, password, .. } = credentials;
        let (mut greeting, logs_in) = (redis::pipe(), username.is_some() || password.is_some());
        match logs_in {
            true => greeting.cmd("AUTH").arg(username).arg(password.as_ref().map_or("", Secret::expose)),
            false => greeting.cmd("PING"),
        };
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
    if let Some(refusal) = super::tls::refusal(&error) {
        return refusal;
    }
    Error::unavailable(&error).with_source(error)
}
