//! Certificates, and what a failed handshake means.

use std::error::Error as _;
use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use leasehold_core::backend::{Identity, Tls};
use leasehold_core::{Error, ErrorKind, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

static SYSTEM: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

pub(super) fn connector(tls: &Tls) -> Result<MakeRustlsConnect> {
    let bad = |key, cause: &dyn Display| Error::misconfigured(format_args!("cannot use tls.{key}: {cause}"));
    let parse = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect::<Vec<_>>();
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(tls.ca.as_deref().map_or_else(|| SYSTEM.clone(), parse)).0 == 0 {
        return Err(bad("ca_file", &"it holds no certificate, or it is not set and the system has none"));
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.map_err(Error::misconfigured)?.with_root_certificates(roots);
    Ok(MakeRustlsConnect::new(match &tls.identity {
        None => config.with_no_client_auth(),
        Some(Identity { chain, key, .. }) => {
            // A parser's message can quote the key.
            let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes());
            let key = key.map_err(|_| bad("key_file", &"it holds no private key in PEM form"))?;
            config.with_client_auth_cert(parse(chain), key).map_err(|cause| bad("cert_file", &cause))?
        }
    }))
}

/// The refusal of either side's certificate, if that is why a login failed.
pub(super) fn refusal(error: &tokio_postgres::Error) -> Option<Error> {
    let cause = error.source()?.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref()?;
    let (kind, advice) = match cause {
        rustls::Error::InvalidCertificate(_) => (ErrorKind::Misconfigured, "tls.ca_file and tls.server_name"),
        rustls::Error::AlertReceived(_) => (ErrorKind::Denied, "tls.cert_file"),
        _ => return None,
    };
    Some(Error::new(kind, format_args!("{cause}; check {advice}")))
}
