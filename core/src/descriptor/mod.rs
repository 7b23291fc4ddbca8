//! All that a config knows of a backend, whether it is built in or comes from outside.

mod url;

use std::sync::Arc;

use serde::de::DeserializeOwned;
pub use url::{StoreUrl, lists_only_port, url_escaped};

use crate::Result;
use crate::backend::{LockBackend, Runtime, Settings};

type Open = Arc<dyn Fn(Settings, Runtime) -> Result<Arc<dyn LockBackend>> + Send + Sync>;
type OpenProtocol = fn(Settings, Runtime, &str, &str) -> Result<Arc<dyn LockBackend>>;

/// A backend's name, how its stores are written in a config, and how it is opened.
#[derive(Clone)]
pub struct Descriptor {
    /// The value of `backend`, in lower case.
    pub name: String,
    /// Makes the backend, without connecting.
    pub open: Open,
    /// Makes a store that holds another library's locks, given the values of `protocol` and `key`.
    pub open_protocol: Option<OpenProtocol>,
    /// Reads the backend's own keys, so that a config with a wrong one does not load. Without it, they are checked
    /// by `open`.
    pub check_options: Option<fn(&Settings) -> Result<()>>,
    /// Those of its own keys that say what the endpoints are. A URL that replaces the endpoints removes them.
    pub address_keys: &'static [&'static str],
    /// The port of an endpoint that names none. With one, a store must have endpoints.
    pub default_port: Option<u16>,
    /// Another default port, if the backend's own keys call for one.
    pub port_by_options: fn(&Settings) -> Option<u16>,
    /// The URL schemes without TLS.
    pub plain_schemes: &'static [&'static str],
    /// The URL schemes with TLS.
    pub tls_schemes: &'static [&'static str],
    /// Turns an address as other clients write it into a URL with one of those schemes, if it is this backend's.
    pub to_url: fn(&str) -> Result<Option<String>, String>,
    /// Turns what other clients put in a URL into the keys of a store. An error quotes no part of the URL.
    pub read_url: fn(&mut StoreUrl) -> Result<(), String>,
    /// Whether an endpoint's host may be the folder of a Unix socket.
    pub takes_sockets: bool,
    /// Whether a username is of no use without a password.
    pub needs_password: bool,
    /// Whether it was compiled without its `tls` feature.
    pub lacks_tls: bool,
    /// Whether it heeds [`Settings::scratch`].
    pub has_scratch: bool,
    /// Whether its keys spell the namespace as [`encode_name`](crate::backend::encode_name) does.
    pub encodes_namespace: bool,
}

impl Descriptor {
    /// The schemes without TLS that say nothing of the backend.
    pub const GENERIC_PLAIN_SCHEMES: &[&str] = &["tcp", "http"];
    /// The schemes with TLS that say nothing of the backend.
    pub const GENERIC_TLS_SCHEMES: &[&str] = &["tcp+tls", "https"];

    /// A backend of which nothing is known but how to open it.
    pub fn new(
        name: &str,
        open: impl Fn(Settings, Runtime) -> Result<Arc<dyn LockBackend>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_lowercase(),
            open: Arc::new(open),
            open_protocol: None,
            check_options: None,
            address_keys: &[],
            default_port: None,
            port_by_options: |_| None,
            plain_schemes: Self::GENERIC_PLAIN_SCHEMES,
            tls_schemes: Self::GENERIC_TLS_SCHEMES,
            to_url: |_| Ok(None),
            read_url: |_| Ok(()),
            takes_sockets: false,
            needs_password: false,
            lacks_tls: false,
            has_scratch: false,
            encodes_namespace: false,
        }
    }

    /// The [`check_options`](Self::check_options) of a backend whose own keys are the fields of `Options`.
    pub fn options<Options: DeserializeOwned>(settings: &Settings) -> Result<()> {
        settings.options::<Options>().map(drop)
    }

    /// The [`check_options`](Self::check_options) of a backend that has no keys of its own.
    pub fn no_options(settings: &Settings) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct NoOptions {}
        Self::options::<NoOptions>(settings)
    }

    /// Whether a scheme means TLS, if it is one of this backend's. Its name is a scheme without TLS, unless it is
    /// listed as one with it.
    pub fn uses_tls(&self, scheme: &str) -> Option<bool> {
        let scheme = scheme.to_lowercase();
        let is_among = |schemes: &[&str]| schemes.iter().any(|known| known.eq_ignore_ascii_case(&scheme));
        if is_among(self.tls_schemes) {
            return Some(true);
        }
        (is_among(self.plain_schemes) || scheme == self.name).then_some(false)
    }
}
