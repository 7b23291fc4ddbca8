//! How to reach a store.

mod credentials;
mod read;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use credentials::Source;
pub use credentials::{Credentials, Identity, Tls};
use futures_util::FutureExt;
use serde::de::DeserializeOwned;
pub use value::{Literal, Value};

use super::{AfterDataLoss, Secret, Signals};
use crate::{Error, Result};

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
    /// The user, as it was when the client was made. Log in with [`credentials`](Self::credentials).
    pub username: Option<String>,
    /// The password, as it was when the client was made.
    pub password: Option<Secret>,
    /// Set if connections use TLS, with the certificates as they were when the client was made.
    pub tls: Option<Tls>,
    /// What the client does when the store has lost data.
    pub after_data_loss: AfterDataLoss,
    /// The way to tell the client that the store may have lost data.
    pub signals: Signals,
    /// The id, in letters, digits and `-`, of a throwaway namespace to use inside `namespace`. Only built-in
    /// backends get one. The least rights for `namespace` cover it, no client of `namespace` sees it, and
    /// `erase` removes all of it.
    #[doc(hidden)]
    pub scratch: Option<String>,
    source: Option<Source>,
    options: Arc<Options>,
}

/// The keys of a store's table that not every backend has.
#[derive(Debug)]
struct Options {
    keys: Value,
    asked_for: AtomicBool,
}

impl Options {
    fn new(keys: BTreeMap<String, Value>) -> Arc<Self> {
        Arc::new(Self { keys: Value::Table(keys), asked_for: AtomicBool::new(false) })
    }
}

impl Settings {
    /// The login and certificates as they are now: files are read again, and the application's callback is
    /// asked. Call it for each new login, within that login's time limit. It blocks no thread.
    ///
    /// It fails as [`Unavailable`](crate::ErrorKind::Unavailable) if the callback does.
    pub async fn credentials(&self) -> Result<Credentials> {
        let first = Credentials {
            username: self.username.clone(),
            password: self.password.clone(),
            tls: self.tls.clone(),
            other_passwords: BTreeMap::new(),
        };
        match &self.source {
            Some(source) => (source.0.0)(first).await,
            None => Ok(first),
        }
    }

    /// Reads the backend's own keys of the store's table. Call it while the backend is made: if it is not
    /// called by then, every such key is refused as unknown.
    ///
    /// Text is read as a number or a truth value where `T` wants one, since variables and URLs know only
    /// text, and an enum's variants match in any letter case. Give a secret the type [`Secret`].
    ///
    /// It fails as [`Misconfigured`](crate::ErrorKind::Misconfigured) on a value of the wrong form, or a key
    /// that `T` does not have. The error names the key.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        self.options.asked_for.store(true, Ordering::Relaxed);
        self.options.keys.read().map_err(|(key, cause)| match key.as_str() {
            "" => Error::misconfigured(cause),
            _ => Error::misconfigured(format_args!("{key}: {cause}")),
        })
    }

    /// Sets what [`options`](Self::options) reads.
    #[doc(hidden)]
    pub fn set_options(&mut self, keys: BTreeMap<String, Value>) {
        self.options = Options::new(keys);
    }

    /// One of the backend's own keys, if neither these settings nor a clone were asked for them.
    #[doc(hidden)]
    pub fn unread_option(&self) -> Option<&str> {
        let unread = !self.options.asked_for.load(Ordering::Relaxed);
        let Value::Table(keys) = &self.options.keys else { return None };
        keys.keys().next().filter(|_| unread).map(String::as_str)
    }

    /// Sets how [`credentials`](Self::credentials) brings those of the fields up to date.
    #[doc(hidden)]
    pub fn set_refresh<F>(&mut self, refresh: impl Fn(Credentials) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Credentials>> + Send + 'static,
    {
        self.source = Some(Source(Arc::new(AssertUnwindSafe(Box::new(move |first| refresh(first).boxed())))));
    }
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
            after_data_loss: AfterDataLoss::default(),
            signals: Signals::default(),
            scratch: None,
            source: None,
            options: Options::new(BTreeMap::new()),
        }
    }
}

/// A server's address. It displays as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Endpoint {
    /// A host name, or an IP address without brackets. For PostgreSQL it may be a socket's folder, which starts with `/`.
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
