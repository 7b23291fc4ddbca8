//! How a config names and opens a ZooKeeper store, and how other clients write its address.

use std::sync::Arc;

use leasehold_core::{Descriptor, StoreUrl, lists_only_port};

use crate::backend::ZooKeeperBackend;
use crate::connection::Options;
use crate::protocol::protocol;

const PORT: u16 = 2181;

/// The backend `zookeeper`.
pub fn descriptor() -> Descriptor {
    Descriptor {
        open_protocol: Some(protocol),
        check_options: Some(Descriptor::options::<Options>),
        default_port: Some(PORT),
        plain_schemes: &["zk", "zookeeper", "kazoo", "tcp"],
        tls_schemes: &["zk+tls", "tcp+tls"],
        // ZooKeeper's own connect string has no scheme.
        to_url: |address| Ok(lists_only_port(address, PORT).then(|| format!("zk://{address}"))),
        read_url,
        needs_password: true,
        lacks_tls: cfg!(not(feature = "tls")),
        has_scratch: true,
        encodes_namespace: true,
        ..Descriptor::new("zookeeper", |settings, runtime| {
            Ok(Arc::new(ZooKeeperBackend::new(settings, runtime)?))
        })
    }
}

/// Dubbo lists further members in `backup`, and OpenStack's tooz in `hosts`.
fn read_url(url: &mut StoreUrl) -> Result<(), String> {
    for members in [url.take_all("backup"), url.take_all("hosts")].concat() {
        url.hosts.extend(members.split(',').map(String::from));
    }
    // These tune the other client's own session.
    url.ignore(&["timeout", "session"]);
    Ok(())
}
