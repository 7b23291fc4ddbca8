//! Certificates, and what a failed handshake means.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use leasehold_core::backend::{Endpoint, Identity, Tls};
use leasehold_core::{Error, ErrorKind, Result};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription as Alert, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use zookeeper_client::TlsOptions;

/// Fails if the certificates or the names cannot be used.
pub fn admit(tls: &Tls, endpoints: &[Endpoint]) -> Result<()> {
    endpoints.iter().try_for_each(|endpoint| server_name(tls, endpoint).map(drop))?;
    parse(tls).map(drop)
}

/// Whether the client, given the endpoint, would dial this socket and expect the right name.
pub async fn is_direct(tls: &Tls, endpoint: &Endpoint, socket: SocketAddr) -> bool {
    let first =
        tokio::net::lookup_host((&*endpoint.host, endpoint.port)).await.ok().and_then(|mut all| all.next());
    first == Some(socket) && tls.server_name.as_ref().is_none_or(|name| *name == endpoint.host)
}

/// For the client. Files that were admitted and fail now may be half-way through a rotation.
pub fn options(tls: &Tls) -> Result<TlsOptions> {
    Ok(parse(tls).map_err(Error::unavailable)?.0)
}

pub async fn connect(tls: &Tls, endpoint: &Endpoint, socket: SocketAddr) -> Result<TlsStream<TcpStream>> {
    let connector = TlsConnector::from(Arc::new(parse(tls).map_err(Error::unavailable)?.1));
    let stream = TcpStream::connect(socket).await.map_err(Error::unavailable)?;
    stream.set_nodelay(true).map_err(Error::unavailable)?;
    connector.connect(server_name(tls, endpoint)?, stream).await.map_err(failure)
}

fn parse(tls: &Tls) -> Result<(TlsOptions, ClientConfig)> {
    // Without a default provider, rustls panics if two are compiled in. The application's own choice stands.
    let _ = aws_lc_rs::default_provider().install_default();
    let ca = tls.ca.clone().map_or_else(system_authorities, Ok)?;
    let mut options = TlsOptions::new().with_pem_ca(&ca).map_err(bad("ca_file"))?;
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(certificates(&ca, "ca_file")?).0 == 0 {
        return Err(bad("ca_file")("it holds no certificate"));
    }
    let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().map_err(Error::misconfigured)?;
    let config = config.with_root_certificates(roots);
    let config = match &tls.identity {
        None => config.with_no_client_auth(),
        Some(Identity { chain, key, .. }) => {
            // A parser's message can quote the key.
            let no_key = || bad("key_file")("it holds no private key in PEM form");
            let key = key.expose();
            let parsed = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| no_key())?;
            let config = config.with_client_auth_cert(certificates(chain, "cert_file")?, parsed);
            let config = config.map_err(bad("cert_file"))?;
            options = options.with_pem_identity(chain, key).map_err(|_| no_key())?;
            config
        }
    };
    Ok((options, config))
}

/// The client panics on a host that fails this.
fn server_name(tls: &Tls, endpoint: &Endpoint) -> Result<ServerName<'static>> {
    let name = tls.server_name.as_ref().unwrap_or(&endpoint.host);
    ServerName::try_from(name.clone())
        .map_err(|_| Error::misconfigured(format_args!("no TLS certificate can name the host {name}")))
}

pub fn failure(error: io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(cause @ rustls::Error::InvalidCertificate(_)) => Error::misconfigured(format_args!(
            "{cause}; check tls.ca_file, and the endpoint's host or tls.server_name"
        )),
        Some(
            cause @ rustls::Error::AlertReceived(
                Alert::BadCertificate
                | Alert::CertificateRequired
                | Alert::CertificateUnknown
                | Alert::UnknownCA,
            ),
        ) => Error::new(
            ErrorKind::Denied,
            format_args!(
                "the server wants a client certificate that it trusts ({cause}); check tls.cert_file"
            ),
        ),
        _ => Error::unavailable(format_args!("TLS failed: {error}")),
    }
}

fn system_authorities() -> Result<String> {
    let bundle = openssl_probe::probe().cert_file;
    let bundle =
        bundle.ok_or_else(|| Error::misconfigured("this system has no CA bundle; set tls.ca_file"))?;
    std::fs::read_to_string(&bundle)
        .map_err(|cause| Error::misconfigured(format_args!("cannot read {}: {cause}", bundle.display())))
}

fn certificates(pem: &str, key: &'static str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().map_err(bad(key))
}

fn bad<E: Display>(key: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::misconfigured(format_args!("cannot use tls.{key}: {cause}"))
}
