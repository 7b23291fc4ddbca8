//! Loads certificates, shakes hands, and says what a failure of TLS means.
//!
//! Loading fails as misconfigured. A backend loads once when it is made, to refuse bad files early. If a later dial
//! cannot load them, they may be half-way through a rotation, so it reports that as unavailable.

use std::error::Error as StdError;
use std::fmt::Display;
use std::io;
use std::iter::successors;
use std::sync::{Arc, OnceLock};

pub use rustls;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription as Alert, ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
pub use tokio_rustls::client::TlsStream;

use crate::backend::settings::Tls;
use crate::error::{Error, ErrorKind, Result};

/// The alerts by which a server refuses a client's certificate, or the lack of one. Any other, such as
/// `internal_error`, may pass by itself.
const DENIALS: [Alert; 10] = [
    Alert::AccessDenied,
    Alert::BadCertificate,
    Alert::CertificateExpired,
    Alert::CertificateRequired,
    Alert::CertificateRevoked,
    Alert::CertificateUnknown,
    // OpenSSL's answer to a certificate whose signature is not that of the authority which it names.
    Alert::DecryptError,
    // TLS 1.2 has no alert of its own for a missing certificate.
    Alert::HandshakeFailure,
    Alert::UnknownCA,
    Alert::UnsupportedCertificate,
];

/// The application's choice of cryptography if it has made one, and otherwise aws-lc. Nothing is installed for the process.
pub fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(aws_lc_rs::default_provider()))
}

/// The certificates to trust: those of `tls.ca_file`, or else the system's.
pub fn authorities(tls: &Tls) -> Result<Vec<CertificateDer<'static>>> {
    static SYSTEM: OnceLock<Vec<CertificateDer<'static>>> = OnceLock::new();
    if let Some(pem) = &tls.ca {
        return certificates(pem, "ca_file");
    }
    if let Some(loaded) = SYSTEM.get() {
        return Ok(loaded.clone());
    }
    let loaded = rustls_native_certs::load_native_certs().certs;
    if loaded.is_empty() {
        return Err(Error::misconfigured("this system has no certificates to trust; set tls.ca_file"));
    }
    Ok(SYSTEM.get_or_init(|| loaded).clone())
}

/// The [`authorities`] as roots of trust. Every certificate of `tls.ca_file` must be usable, but not each of the system's.
pub fn roots(tls: &Tls) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let (_, unusable) = roots.add_parsable_certificates(authorities(tls)?);
    if unusable > 0 && tls.ca.is_some() {
        return Err(unusable_file("ca_file", "one of its blocks is not a certificate"));
    }
    Ok(roots)
}

/// A config that verifies the server's certificate and its name, and presents the client's certificate if there is one.
pub fn client_config(tls: &Tls) -> Result<ClientConfig> {
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots(tls)?), provider()).build();
    client_config_with(tls, verifier.map_err(|cause| unusable_file("ca_file", cause))?)
}

/// Like [`client_config`], for a store that has rules of its own for the server's certificate.
pub fn client_config_with(tls: &Tls, verifier: Arc<dyn ServerCertVerifier>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(Error::misconfigured)?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let Some(identity) = &tls.identity else { return Ok(builder.with_no_client_auth()) };
    let chain = certificates(&identity.chain, "cert_file")?;
    // The parser's own message could quote the key.
    let key = PrivateKeyDer::from_pem_slice(without_bom(identity.key.expose()))
        .map_err(|_| unusable_file("key_file", "it holds no private key in PEM form"))?;
    builder
        .with_client_auth_cert(chain, key)
        .map_err(|cause| unusable_file("cert_file with tls.key_file", cause))
}

/// The name that a server's certificate must bear: `tls.server_name`, or else the host that was dialled.
pub fn server_name(tls: &Tls, host: &str) -> Result<ServerName<'static>> {
    let name = tls.server_name.as_deref().unwrap_or(host);
    ServerName::try_from(name.to_owned())
        .map_err(|_| Error::misconfigured(format_args!("no TLS certificate can name the host {name:?}")))
}

/// Secures a stream. Under TLS 1.3 a server refuses the client's certificate only after this has returned, so pass the
/// failure of the first request to [`refusal`] too.
pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    config: impl Into<Arc<ClientConfig>>,
    name: ServerName<'static>,
    stream: S,
) -> Result<TlsStream<S>> {
    let secured = TlsConnector::from(config.into()).connect(name, stream).await;
    secured
        .map_err(|error| refusal(&error).unwrap_or_else(|| Error::unavailable(format_args!("TLS: {error}"))))
}

/// The error to report if either side has refused the other's certificate. Any other failure is worth another try.
pub fn refusal(error: &(dyn StdError + 'static)) -> Option<Error> {
    successors(Some(error), |error| cause_of(*error)).find_map(|cause| {
        if let Some(rustls::Error::InvalidCertificate(_)) = cause.downcast_ref() {
            let advice = "check tls.ca_file, and the endpoint's host or tls.server_name";
            return Some(Error::misconfigured(format_args!("TLS: {cause}; {advice}")));
        }
        // Alerts are told by their text, which is all that HTTP/2 passes on of them.
        let text = cause.to_string();
        let mut denials = DENIALS.into_iter().map(|alert| rustls::Error::AlertReceived(alert).to_string());
        let denial = denials.find(|denial| text.ends_with(denial))?;
        let advice =
            "the server wants a client certificate that it trusts; check tls.cert_file and tls.key_file";
        Some(Error::new(ErrorKind::Denied, format_args!("TLS: {denial}: {advice}")))
    })
}

/// An I/O error's `source` skips the error that it wraps.
fn cause_of<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => Some(error.get_ref()?),
        None => error.source(),
    }
}

fn certificates(pem: &str, key: &str) -> Result<Vec<CertificateDer<'static>>> {
    // The parser's own message could quote a private key that is kept in the same file.
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(without_bom(pem))
        .collect::<Result<_, _>>()
        .map_err(|_| unusable_file(key, "one of its blocks is not valid PEM"))?;
    if certificates.is_empty() {
        return Err(unusable_file(key, "it holds no certificate in PEM form"));
    }
    Ok(certificates)
}

/// Behind a byte order mark, the parser would skip the first block without a word.
fn without_bom(pem: &str) -> &[u8] {
    pem.trim_start_matches('\u{feff}').as_bytes()
}

fn unusable_file(key: &str, cause: impl Display) -> Error {
    Error::misconfigured(format_args!("cannot use tls.{key}: {cause}"))
}
