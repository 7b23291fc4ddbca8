//! How a config names and opens an etcd store, and how other clients write its address.

use std::sync::Arc;

use leasehold_core::{Descriptor, StoreUrl, lists_only_port};

use crate::backend::EtcdBackend;
use crate::mutex::protocol;

const PORT: u16 = 2379;

/// The backend `etcd`.
pub fn descriptor() -> Descriptor {
    Descriptor {
        open_protocol: Some(protocol),
        check_options: Some(Descriptor::no_options),
        default_port: Some(PORT),
        plain_schemes: &["etcd", "etcd3", "http"],
        tls_schemes: &["etcds", "https"],
        to_url: |address| Ok(lists_only_port(address, PORT).then(|| format!("etcd://{address}"))),
        read_url,
        needs_password: true,
        lacks_tls: cfg!(not(feature = "tls")),
        has_scratch: true,
        encodes_namespace: true,
        ..Descriptor::new("etcd", |settings, runtime| Ok(Arc::new(EtcdBackend::new(settings, runtime)?)))
    }
}

/// Reads the URLs of OpenStack's tooz, such as `etcd3+https://host?ca_cert=ca.pem`.
fn read_url(url: &mut StoreUrl) -> Result<(), String> {
    if url.variant.take_if(|variant| variant == "https").is_some() {
        url.wants_tls = true;
    }
    url.variant.take_if(|variant| variant == "http");
    url.rename(&[("ca_cert", "tls.ca_file"), ("cert_cert", "tls.cert_file"), ("cert_key", "tls.key_file")]);
    // These tune the other client's own requests.
    url.ignore(&["api_version", "timeout", "lock_timeout", "membership_timeout"]);
    Ok(())
}
