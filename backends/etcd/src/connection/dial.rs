//! From settings to addresses that can be dialled.

use std::sync::Arc;
use std::time::Duration;

use leasehold_core::backend::{Endpoint, Secret, Settings, Tls};
use leasehold_core::{Error, Result};
use tonic::transport;

use crate::error::root_cause;

/// All that it takes to reach one member.
pub(super) struct Route {
    pub address: Endpoint,
    pub transport: transport::Endpoint,
    /// How long connecting and logging in may take.
    pub timeout: Duration,
    pub is_secure: bool,
    pub login: Option<(String, Secret)>,
}

pub(super) fn routes(settings: &Settings) -> Result<Vec<Arc<Route>>> {
    if settings.path.is_some() {
        return Err(Error::misconfigured(
            "an etcd endpoint takes no path; use namespace to keep locks apart",
        ));
    }
    let login = match (&settings.username, &settings.password) {
        (Some(username), Some(password)) => Some((username.clone(), password.clone())),
        (None, None) => None,
        _ => return Err(Error::misconfigured("etcd needs both a username and a password, or neither")),
    };
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    let route = |address: &Endpoint| {
        let mut transport = transport::Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(|error| {
                Error::misconfigured(format_args!("endpoint {address}: {}", root_cause(&error)))
            })?
            .connect_timeout(settings.request_timeout);
        if let Some(tls) = &settings.tls {
            transport = secure(transport, address, tls)?;
        }
        Ok(Arc::new(Route {
            timeout: settings.request_timeout,
            is_secure: settings.tls.is_some(),
            address: address.clone(),
            transport,
            login: login.clone(),
        }))
    };
    settings.endpoints.iter().map(route).collect()
}

#[cfg(feature = "tls")]
fn secure(transport: transport::Endpoint, address: &Endpoint, tls: &Tls) -> Result<transport::Endpoint> {
    use transport::{Certificate, ClientTlsConfig, Identity};

    // Named here, as the URL has an IPv6 address in brackets, which no certificate matches.
    let mut config = ClientTlsConfig::new().domain_name(&address.host);
    config = match &tls.ca {
        Some(ca) => config.ca_certificate(Certificate::from_pem(ca)),
        None => config.with_native_roots(),
    };
    if let Some(own) = &tls.identity {
        config = config.identity(Identity::from_pem(&own.chain, own.key.expose()));
    }
    transport.tls_config(config).map_err(|error| {
        Error::misconfigured(format_args!("the tls settings cannot be used: {}", root_cause(&error)))
    })
}

#[cfg(not(feature = "tls"))]
fn secure(_: transport::Endpoint, _: &Endpoint, _: &Tls) -> Result<transport::Endpoint> {
    Err(Error::misconfigured("TLS needs leasehold's cargo feature \"tls\""))
}
