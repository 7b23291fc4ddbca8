//! Opens connections: login, database and TLS.

use leasehold_core::backend::{Endpoint, Secret, Tls};
use leasehold_core::{Error, Result};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};

use crate::error::from_client;

/// How to log in to one kind of server. Its calls have no time limit and use no timer.
#[derive(Clone, Debug)]
pub(crate) struct Dialer {
    pub(crate) username: Option<String>,
    pub(crate) password: Option<Secret>,
    pub(crate) database: u16,
    pub(crate) tls: Option<Tls>,
}

impl Dialer {
    /// Fails if the certificates cannot be used.
    pub(crate) fn client(&self, server: &Endpoint) -> Result<Client> {
        let mut login = RedisConnectionInfo::default().set_db(self.database.into());
        // TLS 1.3 refuses a client certificate only after the handshake, so it takes a greeting to hear of that.
        if self.tls.is_none() {
            login = login.set_skip_set_lib_name();
        }
        if let Some(username) = &self.username {
            login = login.set_username(username).set_password("");
        }
        if let Some(password) = &self.password {
            login = login.set_password(password.expose());
        }
        let (host, port) = (server.host.clone(), server.port);
        let address = match self.tls {
            Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            None => ConnectionAddr::Tcp(host, port),
        };
        let info = address.into_connection_info().map_err(Error::misconfigured)?;
        let info = info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        match &self.tls {
            Some(tls) => secure_client(info, tls),
            None => Client::open(info).map_err(Error::misconfigured),
        }
    }

    /// A connection whose driver runs on the current runtime.
    pub(crate) async fn connect(&self, server: &Endpoint) -> Result<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection = self.client(server)?.get_multiplexed_async_connection_with_config(&config).await;
        connection.map_err(|error| from_client(server, &error))
    }

    /// A connection that is subscribed to one channel.
    pub(crate) async fn subscribe(&self, server: &Endpoint, channel: &str) -> Result<PubSub> {
        let failed = |error| from_client(server, &error);
        let mut subscription = self.client(server)?.get_async_pubsub().await.map_err(failed)?;
        subscription.subscribe(channel).await.map_err(failed)?;
        Ok(subscription)
    }
}

#[cfg(feature = "tls")]
fn secure_client(info: redis::ConnectionInfo, tls: &Tls) -> Result<Client> {
    // rustls panics when two providers are compiled in and none is chosen. One that is chosen stays.
    if rustls::crypto::CryptoProvider::get_default().is_none() {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    let certificates = redis::TlsCertificates {
        root_cert: tls.ca.clone().map(String::into_bytes),
        client_tls: tls.identity.as_ref().map(|leasehold_core::backend::Identity { chain, key, .. }| {
            redis::ClientTlsConfig {
                client_cert: chain.clone().into_bytes(),
                client_key: key.expose().as_bytes().to_vec(),
            }
        }),
    };
    // The parser's own words could quote the key.
    Client::build_with_tls(info, certificates)
        .map_err(|_| Error::misconfigured("tls: ca_file, cert_file or key_file is not valid PEM of its kind"))
}

#[cfg(not(feature = "tls"))]
fn secure_client(_: redis::ConnectionInfo, _: &Tls) -> Result<Client> {
    Err(Error::misconfigured("TLS needs leasehold's cargo feature `tls`"))
}
