//! From settings to something that can be dialled.

use std::fmt::Display;

use leasehold_core::backend::{Endpoint, Settings, Tls};
use leasehold_core::{Error, Result};
use tonic::transport;

/// Refuses what no later login could mend.
pub(super) fn validate(settings: &Settings) -> Result<()> {
    if settings.path.is_some() {
        return Err(Error::misconfigured(
            "an etcd endpoint takes no path; use namespace to keep locks apart",
        ));
    }
    if settings.password.is_some() && settings.username.is_none() {
        return Err(Error::misconfigured("etcd needs both a username and a password, or neither"));
    }
    let first = settings.endpoints.first().ok_or_else(|| Error::misconfigured("etcd needs an endpoint"))?;
    transport(first, first, settings.tls.as_ref()).map(drop)
}

/// The way to one address of an endpoint. Its requests, and the certificate that it expects, name the endpoint.
pub(super) fn transport(
    endpoint: &Endpoint,
    address: impl Display,
    tls: Option<&Tls>,
) -> Result<transport::Endpoint> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let uri = |target: &dyn Display| {
        let parsed = format!("{scheme}://{target}").parse::<http::Uri>();
        parsed.map_err(|error| Error::misconfigured(format_args!("endpoint {endpoint}: {error}")))
    };
    let plain = transport::Endpoint::from(uri(&address)?).origin(uri(endpoint)?);
    let Some(tls) = tls else { return Ok(plain) };
    secure(plain, &endpoint.host, tls)
}

#[cfg(feature = "tls")]
fn secure(plain: transport::Endpoint, host: &str, tls: &Tls) -> Result<transport::Endpoint> {
    use transport::{Certificate, ClientTlsConfig, Identity};

    use crate::error::root_cause;

    let mut config = ClientTlsConfig::new().domain_name(tls.server_name.as_deref().unwrap_or(host));
    config = match &tls.ca {
        Some(ca) => config.ca_certificate(Certificate::from_pem(ca)),
        None => config.with_native_roots(),
    };
    if let Some(own) = &tls.identity {
        config = config.identity(Identity::from_pem(&own.chain, own.key.expose()));
    }
    plain.tls_config(config).map_err(|error| {
        Error::misconfigured(format_args!("the tls settings cannot be used: {}", root_cause(&error)))
    })
}

#[cfg(not(feature = "tls"))]
fn secure(_: transport::Endpoint, _: &str, _: &Tls) -> Result<transport::Endpoint> {
    Err(Error::misconfigured("TLS needs leasehold's cargo feature \"tls\""))
}
