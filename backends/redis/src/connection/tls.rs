//! The TLS handshake.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use leasehold_core::backend::{Endpoint, Tls};
use leasehold_core::{Error, ErrorKind, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::socket::Socket;

static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// Fails if the certificates cannot be used.
pub(super) fn config(tls: &Tls) -> Result<ClientConfig> {
    let certificates =
        |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    let build = || {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            tls.ca.as_deref().map_or_else(|| Some(SYSTEM_ROOTS.clone()), certificates)?,
        );
        if roots.is_empty() && tls.ca.is_some() {
            return None;
        }
        let chosen = rustls::crypto::CryptoProvider::get_default().cloned();
        let provider = chosen.unwrap_or_else(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().ok()?;
        let builder = builder.with_root_certificates(roots);
        let Some(identity) = &tls.identity else { return Some(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(identity.key.expose().as_bytes()).ok()?;
        builder.with_client_auth_cert(certificates(&identity.chain)?, key).ok()
    };
    // The parser's own words could quote the key.
    build().ok_or_else(|| {
        Error::misconfigured("tls: ca_file, cert_file or key_file is not valid PEM of its kind")
    })
}

/// The certificate must bear `server_name` if that is set, and otherwise the server's host. A server that was
/// announced by its IP address may bear one of the configured hosts instead.
pub(super) async fn secure<F: Future<Output = Result<Socket>>>(
    connect: impl Fn() -> F,
    tls: &Tls,
    server: &Endpoint,
    configured: &[Endpoint],
) -> Result<TlsStream<Socket>> {
    // The files were sound when the client was made, so they may be halfway through a rotation.
    let connector = TlsConnector::from(Arc::new(config(tls).map_err(Error::unavailable)?));
    let is_address = |endpoint: &Endpoint| endpoint.host.parse::<IpAddr>().is_ok();
    let mut other_names = BTreeSet::new();
    if tls.server_name.is_none() && is_address(server) && !configured.contains(server) {
        other_names.extend(configured.iter().filter(|it| !is_address(it)).map(|it| it.host.clone()));
    }
    let mut name = tls.server_name.as_ref().unwrap_or(&server.host).clone();
    loop {
        let expected = ServerName::try_from(name)
            .map_err(|_| Error::misconfigured("TLS: the server's name is no host name"))?;
        let error = match connector.connect(expected, connect().await?).await {
            Ok(stream) => return Ok(stream),
            Err(error) => refusal(&error).unwrap_or_else(|| Error::unavailable(error)),
        };
        name = other_names.pop_first().filter(|_| error.kind() == ErrorKind::Misconfigured).ok_or(error)?;
    }
}

/// Either side's refusal of the other's certificate.
pub(super) fn refusal(error: &io::Error) -> Option<Error> {
    let (kind, advice) = match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(_) => {
            (ErrorKind::Misconfigured, "tls.ca_file, and the host name or tls.server_name")
        }
        rustls::Error::AlertReceived(_) => (ErrorKind::Denied, "tls.cert_file and tls.key_file"),
        _ => return None,
    };
    Some(Error::new(kind, format_args!("TLS: {error}; check {advice}")))
}
