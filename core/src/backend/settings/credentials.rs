//! What a client logs in with.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::Result;
use crate::backend::Secret;

/// What one login presents, and whom it trusts. `Debug` shows no secret.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Credentials {
    /// The user to log in as.
    pub username: Option<String>,
    /// The password, or a token that stands for one.
    pub password: Option<Secret>,
    /// Set if connections use TLS.
    pub tls: Option<Tls>,
    /// A built-in backend's own passwords that are kept in files, such as `sentinel_password`, by key.
    #[doc(hidden)]
    pub other_passwords: BTreeMap<String, Secret>,
}

/// Certificates, as PEM text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tls {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<String>,
    /// The client's own certificate.
    pub identity: Option<Identity>,
    /// The name that every server's certificate must bear, in place of the host that was dialled.
    pub server_name: Option<String>,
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

type Refresh = dyn Fn(Credentials) -> BoxFuture<'static, Result<Credentials>> + Send + Sync;

/// Turns the credentials that the client started with into those of now.
#[derive(Clone)]
pub(super) struct Source(pub(super) Arc<AssertUnwindSafe<Box<Refresh>>>);

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Source")
    }
}
