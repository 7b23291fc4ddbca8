//! The keys of a store's table that only this backend has.

use std::net::{IpAddr, SocketAddr};

use leasehold_core::backend::{Endpoint, Settings};
use leasehold_core::{Error, Result};
use serde::Deserialize;

/// The longest name that the server keeps whole.
const LONGEST_SCHEMA: usize = 63;

/// Apart from the first three, they have the names that libpq or a common driver gives them, so that its URLs work.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    pub(crate) failover: Option<Failover>,
    listen_endpoints: Option<Listed>,
    lock_schema: Option<String>,

    #[serde(alias = "ApplicationName")]
    application_name: Option<String>,
    fallback_application_name: Option<String>,
    #[serde(alias = "channelBinding")]
    pub(crate) channel_binding: Option<ChannelBinding>,
    /// In seconds.
    #[serde(alias = "connectTimeout")]
    pub(crate) connect_timeout: Option<u32>,
    hostaddr: Option<String>,
    pub(crate) options: Option<String>,
    ssl: Option<SslMode>,
    sslaccept: Option<SslAccept>,
    sslmode: Option<SslMode>,

    // Only checked: each value that is accepted asks for what leasehold does anyway.
    #[serde(alias = "gssEncMode")]
    gssencmode: Option<GssMode>,
    #[serde(alias = "targetServerType")]
    target_session_attrs: Option<Target>,

    // Ignored: they say where the application's own tables are, which must not move the locks.
    #[serde(rename = "currentSchema")]
    current_schema: Option<String>,
    schema: Option<String>,
    search_path: Option<String>,

    // Ignored: leasehold probes its connections and bounds its requests by itself.
    keepalives: Option<u32>,
    keepalives_count: Option<u32>,
    keepalives_idle: Option<u32>,
    keepalives_interval: Option<u32>,
    #[serde(rename = "loginTimeout")]
    login_timeout: Option<u32>,
    #[serde(alias = "socketTimeout")]
    socket_timeout: Option<u32>,
    #[serde(rename = "tcpKeepAlive")]
    tcp_keep_alive: Option<bool>,
    tcp_user_timeout: Option<u32>,

    // Ignored: they tune a driver's pool and its prepared statements. leasehold finds a pooler out by itself.
    connection_limit: Option<u32>,
    default_query_exec_mode: Option<String>,
    #[serde(alias = "loadBalanceHosts")]
    load_balance_hosts: Option<String>,
    pgbouncer: Option<bool>,
    pool: Option<u32>,
    pool_max_conns: Option<u32>,
    pool_min_conns: Option<u32>,
    pool_timeout: Option<u32>,
    #[serde(rename = "prepareThreshold")]
    prepare_threshold: Option<i32>,
    #[serde(rename = "reWriteBatchedInserts")]
    rewrite_batched_inserts: Option<bool>,
    #[serde(alias = "statement_cache_capacity", alias = "statement-cache-capacity")]
    statement_cache_size: Option<u32>,

    // Ignored: they change how text and times travel, or how TLS begins, and not whom a client trusts.
    client_encoding: Option<String>,
    sslcompression: Option<bool>,
    sslnegotiation: Option<String>,
    sslsni: Option<bool>,
    #[serde(alias = "TimeZone")]
    timezone: Option<String>,
}

/// Which server the operator may put in the primary's place. A client cannot see that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Failover {
    None,
    Synchronous,
    Asynchronous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SslMode {
    #[serde(alias = "false", alias = "0")]
    Disable,
    Allow,
    Prefer,
    NoVerify,
    #[serde(alias = "true", alias = "1")]
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SslAccept {
    Strict,
    AcceptInvalidCerts,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum GssMode {
    Disable,
    Allow,
    Prefer,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Target {
    Any,
    #[serde(alias = "master")]
    Primary,
    ReadWrite,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of host:port")]
enum Listed {
    Text(String),
    List(Vec<String>),
}

/// Whether connections use TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encryption {
    Never,
    /// If the server offers it. Its certificate is not verified, as whoever could forge one could also decline TLS.
    IfOffered,
    Always(Verify),
}

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verify {
    Nothing,
    /// That it is one of `tls.ca_file`, or was issued by one.
    Issuer,
    /// Its name too, unless the certificate itself is in `tls.ca_file`, which leaves no doubt whose it is.
    Identity,
    /// Its issuer and its name.
    Name,
}

impl Options {
    pub(crate) fn application_name(&self) -> &str {
        self.application_name.as_deref().or(self.fallback_application_name.as_deref()).unwrap_or("leasehold")
    }

    pub(crate) fn lock_schema(&self) -> Result<Option<String>> {
        let Some(name) = self.lock_schema.as_deref().map(str::trim) else { return Ok(None) };
        let is_plain = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        if name.is_empty() || name.len() > LONGEST_SCHEMA || !name.chars().all(is_plain) {
            return Err(Error::misconfigured("lock_schema: write 1 to 63 letters, digits, `_` and `-`"));
        }
        Ok(Some(name.into()))
    }

    pub(crate) fn encryption(&self, settings: &Settings) -> Result<Encryption> {
        let tls = settings.tls.as_ref();
        let binds = self.channel_binding == Some(ChannelBinding::Require);
        let mode = match (self.sslmode, self.ssl) {
            (Some(mode), Some(ssl)) if (mode == SslMode::Disable) != (ssl == SslMode::Disable) => {
                return Err(Error::misconfigured("ssl: it contradicts `sslmode`"));
            }
            (None | Some(SslMode::Allow | SslMode::Prefer), Some(ssl)) => ssl,
            (mode, _) => mode.unwrap_or(SslMode::Prefer),
        };
        let verify = match mode {
            SslMode::Disable if tls.is_some() => {
                return Err(Error::misconfigured("sslmode: `disable` contradicts the `tls` keys"));
            }
            SslMode::Disable if binds => {
                return Err(Error::misconfigured("channel_binding: `require` needs TLS"));
            }
            SslMode::Disable => return Ok(Encryption::Never),
            SslMode::Allow | SslMode::Prefer
                if tls.is_none() && self.sslaccept != Some(SslAccept::Strict) =>
            {
                return Ok(if binds { Encryption::Always(Verify::Nothing) } else { Encryption::IfOffered });
            }
            SslMode::NoVerify => Verify::Nothing,
            SslMode::VerifyFull => Verify::Name,
            _ if tls.is_some_and(|tls| tls.server_name.is_some()) => Verify::Name,
            SslMode::VerifyCa if tls.is_some_and(|tls| tls.ca.is_some()) => Verify::Issuer,
            // Anyone can have a certificate from the system's authorities, so under those only the name counts.
            SslMode::VerifyCa => Verify::Name,
            _ if self.sslaccept == Some(SslAccept::AcceptInvalidCerts) => Verify::Nothing,
            SslMode::Allow | SslMode::Prefer | SslMode::Require => Verify::Identity,
        };
        Ok(Encryption::Always(verify))
    }

    /// What to dial for each of the configured endpoints: itself, or its `hostaddr`.
    pub(crate) fn endpoints(&self, settings: &Settings) -> Result<Vec<Endpoint>> {
        let endpoints = &settings.endpoints;
        if endpoints.is_empty() {
            return Err(Error::misconfigured("endpoints: name the server, such as \"127.0.0.1:5432\""));
        }
        let Some(listed) = &self.hostaddr else {
            if endpoints.len() > 1 && endpoints.iter().any(is_socket) {
                return Err(Error::misconfigured("endpoints: a Unix socket must be the only one"));
            }
            return Ok(endpoints.clone());
        };
        let addresses: Result<Vec<IpAddr>, _> = listed.split(',').map(|entry| entry.trim().parse()).collect();
        let addresses = addresses.ok().filter(|addresses| addresses.len() == endpoints.len());
        let addresses =
            addresses.ok_or_else(|| Error::misconfigured("hostaddr: write one IP address for each host"))?;
        let dialled = addresses.iter().zip(endpoints);
        Ok(dialled.map(|(address, endpoint)| Endpoint::new(address.to_string(), endpoint.port)).collect())
    }

    /// Where waiters listen for their grants, if the config says.
    pub(crate) fn listen_endpoints(&self) -> Result<Option<Vec<Endpoint>>> {
        let listed = match &self.listen_endpoints {
            None => return Ok(None),
            Some(Listed::Text(text)) => text.clone(),
            Some(Listed::List(list)) => list.join(","),
        };
        let entries = listed.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        // An entry may hold a password, so it is not quoted.
        let refusal = || Error::misconfigured("listen_endpoints: write each as host:port");
        entries.map(|entry| endpoint(entry).ok_or_else(refusal)).collect::<Result<_>>().map(Some)
    }
}

/// Whether the host is the folder of a Unix socket.
pub(crate) fn is_socket(endpoint: &Endpoint) -> bool {
    endpoint.host.starts_with('/')
}

fn endpoint(entry: &str) -> Option<Endpoint> {
    if let Ok(socket) = entry.parse::<SocketAddr>() {
        return Some(Endpoint::new(socket.ip().to_string(), socket.port()));
    }
    let (host, port) = entry.split_once(':')?;
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    Some(Endpoint::new(host, port.parse().ok()?)).filter(|_| is_name)
}
