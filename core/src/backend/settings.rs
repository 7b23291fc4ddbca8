//! How to reach a store.

use std::fmt;
use std::time::Duration;

use super::Secret;

/// The validated settings that every backend takes. `Debug` shows no secret.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The servers, in the order configured.
    pub endpoints: Vec<Endpoint>,
    /// The path of the endpoints' URL without its outer slashes: a Redis database, or a ZooKeeper chroot.
    pub path: Option<String>,
    /// Any text of 1 to 64 bytes. Pass it through [`encode_name`](super::encode_name).
    pub namespace: String,
    /// The TTL to ask for, from 1 second to 1 day.
    pub ttl: Duration,
    /// How long one request, or one attempt to connect, may take.
    pub request_timeout: Duration,
    /// The user to log in as.
    pub username: Option<String>,
    /// The password to log in with.
    pub password: Option<Secret>,
    /// Set if connections use TLS.
    pub tls: Option<Tls>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            path: None,
            namespace: "leasehold".into(),
            ttl: Duration::from_secs(30),
            request_timeout: Duration::from_secs(3),
            username: None,
            password: None,
            tls: None,
        }
    }
}

/// A server's address. It displays as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Endpoint {
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl Endpoint {
    /// An address from a host without brackets and a port.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Certificates, as PEM text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tls {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<String>,
    /// The client's own certificate.
    pub identity: Option<Identity>,
}

/// A client's certificate, as PEM text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Identity {
    /// The certificate and its chain.
    pub chain: String,
    /// The private key.
    pub key: Secret,
}

impl Identity {
    /// A certificate chain and its private key.
    pub fn new(chain: String, key: Secret) -> Self {
        Self { chain, key }
    }
}
