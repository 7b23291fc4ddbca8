//! A deployment as a client's config file describes it.

use std::time::Duration;

use crate::topology::{MASTER_NAME, Shape};
use crate::{Certificates, Credentials, Tls, Topology};

/// One key a line and no sub-table, so that a caller can append keys.
pub(crate) fn render(
    topology: &Topology,
    certificates: Option<&Certificates>,
    endpoints: &[String],
    namespace: &str,
    ttl: Duration,
) -> String {
    let mut lines = vec![
        format!("backend = {:?}", topology.store().name()),
        format!("endpoints = {endpoints:?}"),
        format!("namespace = {namespace:?}"),
        format!("ttl = \"{}ms\"", ttl.as_millis()),
    ];
    let login = |prefix, Credentials { username, password }| {
        format!("{prefix}username = {username:?}\n{prefix}password = {password:?}")
    };
    match topology.shape {
        Shape::Sentinel { .. } => {
            lines.push(format!("mode = \"sentinel\"\nmaster_name = {MASTER_NAME:?}"));
            lines.extend(topology.auth.then(|| login("sentinel_", Credentials::SENTINEL)));
        }
        Shape::Cluster { .. } => lines.push("mode = \"cluster\"".into()),
        Shape::Redlock { .. } => lines.push("mode = \"redlock\"".into()),
        Shape::Postgres { standby, .. } => {
            lines.push(format!("failover = {:?}", if standby { "synchronous" } else { "none" }));
            lines.extend((!topology.auth).then(|| format!("username = {:?}", Credentials::CLIENT.username)));
        }
        _ => {}
    }
    if topology.min_replicas > 0 {
        lines.push(format!("min_replicas = {}", topology.min_replicas));
    }
    lines.extend(topology.auth.then(|| login("", Credentials::CLIENT)));
    if let Some(files) = certificates {
        lines.push(format!("tls.ca_file = {:?}", files.ca_file));
        if topology.tls == Some(Tls::Mutual) {
            lines.push(format!("tls.cert_file = {:?}\ntls.key_file = {:?}", files.cert_file, files.key_file));
        }
    }
    lines.join("\n") + "\n"
}
