//! The keys of a store's table that only this backend has.

use leasehold_core::backend::{Endpoint, Settings};
use leasehold_core::{Error, Result};
use serde::Deserialize;

/// Apart from the first two, they have libpq's names, so that its URLs work.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    pub(crate) failover: Option<Failover>,
    listen_endpoints: Option<Listed>,
    pub(crate) application_name: Option<String>,
    pub(crate) channel_binding: Option<ChannelBinding>,
    /// In seconds.
    pub(crate) connect_timeout: Option<u32>,
    pub(crate) options: Option<String>,
    sslmode: Option<SslMode>,
    /// Only checked: each value that is accepted means the primary.
    target_session_attrs: Option<Target>,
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

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Target {
    Any,
    Primary,
    ReadWrite,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a list of host:port")]
enum Listed {
    Text(String),
    List(Vec<String>),
}

impl Options {
    /// Whether connections use TLS. With it, the server's certificate and name are always verified.
    pub(crate) fn uses_tls(&self, settings: &Settings) -> Result<bool> {
        match self.sslmode {
            Some(SslMode::Disable) if settings.tls.is_some() => {
                Err(Error::misconfigured("sslmode: `disable` contradicts the `tls` keys"))
            }
            Some(SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull) => Ok(true),
            Some(SslMode::Disable | SslMode::Allow | SslMode::Prefer) | None => Ok(settings.tls.is_some()),
        }
    }

    /// Where waiters listen for their grants.
    pub(crate) fn listen_endpoints(&self, settings: &Settings) -> Result<Vec<Endpoint>> {
        let listed = match &self.listen_endpoints {
            None => return Ok(settings.endpoints.clone()),
            Some(Listed::Text(text)) => text.clone(),
            Some(Listed::List(list)) => list.join(","),
        };
        let entries = listed.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        // An entry may hold a password, so it is not quoted.
        let refusal = || Error::misconfigured("listen_endpoints: write each as host:port");
        entries.map(|entry| endpoint(entry).ok_or_else(refusal)).collect()
    }
}

fn endpoint(entry: &str) -> Option<Endpoint> {
    if let Ok(socket) = entry.parse::<std::net::SocketAddr>() {
        return Some(Endpoint::new(socket.ip().to_string(), socket.port()));
    }
    let (host, port) = entry.split_once(':')?;
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    Some(Endpoint::new(host, port.parse().ok()?)).filter(|_| is_name)
}
