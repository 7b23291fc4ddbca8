//! How a config names and opens a Redis store, and how other clients write its URL.

use leasehold_core::backend::Settings;
use leasehold_core::{Descriptor, StoreUrl};

use crate::backend::open;
use crate::options::{Options, Topology};
use crate::protocol::protocol;

const SENTINEL_PORT: u16 = 26379;

/// Parameters that only tune another client's pool, timeouts, retries or decoding, or the name that it goes by. Those
/// that would check a certificate less are here too: leasehold always checks it.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    // redis-py
    "client_name", "decode_responses", "encoding", "encoding_errors", "health_check_interval", "lib_name",
    "lib_version", "max_connections", "retry_on_error", "retry_on_timeout", "socket_connect_timeout",
    "socket_keepalive", "socket_read_size", "socket_timeout", "ssl_cert_reqs", "ssl_check_hostname", "timeout",
    // Lettuce
    "clientName", "libraryName", "libraryVersion", "verifyPeer",
    // ioredis
    "commandTimeout", "connectTimeout", "connectionName", "enableOfflineQueue", "enableReadyCheck", "family",
    "keepAlive", "lazyConnect", "maxRetriesPerRequest", "noDelay",
    // go-redis
    "conn_max_idle_time", "conn_max_lifetime", "dial_timeout", "max_active_conns", "max_idle_conns", "max_retries",
    "max_retry_backoff", "min_idle_conns", "min_retry_backoff", "pool_fifo", "pool_size", "pool_timeout",
    "read_timeout", "skip_verify", "write_timeout",
];

/// The backend `redis`.
pub fn descriptor() -> Descriptor {
    Descriptor {
        open_protocol: Some(protocol),
        check_options: Some(Descriptor::options::<Options>),
        address_keys: &["mode", "master_name"],
        default_port: Some(6379),
        port_by_options,
        plain_schemes: &["redis", "valkey"],
        tls_schemes: &["rediss", "valkeys"],
        to_url: |address| Ok(from_lettuce_sentinel(address)),
        read_url,
        needs_password: true,
        lacks_tls: cfg!(not(feature = "tls")),
        has_scratch: true,
        encodes_namespace: true,
        ..Descriptor::new("redis", open)
    }
}

fn port_by_options(settings: &Settings) -> Option<u16> {
    let options: Options = settings.options().ok()?;
    (options.mode == Topology::Sentinel).then_some(SENTINEL_PORT)
}

/// Lettuce writes `redis-sentinel://h1,h2/DATABASE#MASTER`, or the primary's name as `sentinelMasterId`.
fn from_lettuce_sentinel(address: &str) -> Option<String> {
    let (scheme, rest) = address.split_once("://")?;
    let scheme = scheme.to_lowercase();
    let base = scheme.strip_suffix("-sentinel").filter(|base| matches!(*base, "redis" | "rediss"))?;
    let Some((rest, master)) = rest.rsplit_once('#') else {
        return Some(format!("{base}+sentinel://{rest}"));
    };
    let separator = if rest.contains('?') { '&' } else { '?' };
    Some(format!("{base}+sentinel://{rest}{separator}sentinelMasterId={master}"))
}

fn read_url(url: &mut StoreUrl) -> Result<(), String> {
    read_variant(url)?;
    read_database(url)?;
    read_tls_switch(url)?;
    url.rename(&[
        ("ssl_ca_certs", "tls.ca_file"),
        ("ssl_certfile", "tls.cert_file"),
        ("ssl_keyfile", "tls.key_file"),
    ]);
    url.ignore(HARMLESS);
    // To other clients `protocol` is a version of RESP, and to leasehold it is another library's locks.
    let is_resp = |value: &str| matches!(value, "2" | "3" | "resp2" | "resp3");
    url.parameters.retain(|(name, value)| !(name == "protocol" && is_resp(value)));
    // Lettuce and redis-cli write `redis://PASSWORD@host`.
    url.username_may_be_password = true;
    Ok(())
}

fn read_variant(url: &mut StoreUrl) -> Result<(), String> {
    let Some(variant) = url.variant.take() else { return Ok(()) };
    match variant.as_str() {
        "ssl" | "tls" => url.wants_tls = true,
        "cluster" | "redlock" => url.add("mode", variant),
        "sentinel" => {
            let master = match url.take("sentinelMasterId")? {
                Some(master) => master,
                None => url.take_path_segment()?,
            };
            if !master.is_empty() {
                url.add("master_name", master);
            }
            if !url.has("master_name") {
                return Err("its path lacks the primary's name; write redis+sentinel://h1,h2/MASTER".into());
            }
            url.add("mode", variant);
        }
        _ => {
            return Err(format!(
                "its scheme is {}, or that with +sentinel, +cluster or +redlock",
                url.scheme
            ));
        }
    }
    Ok(())
}

/// Clients differ on whether the path or the parameter wins, so the two must agree.
fn read_database(url: &mut StoreUrl) -> Result<(), String> {
    for database in [url.take_all("db"), url.take_all("database")].concat() {
        let database: u16 = database.trim().parse().map_err(|_| "its database is not a number")?;
        if !url.path.is_empty() && url.path.parse() != Ok(database) {
            return Err("names two databases; keep one".into());
        }
        url.path = database.to_string();
    }
    Ok(())
}

fn read_tls_switch(url: &mut StoreUrl) -> Result<(), String> {
    for switch in [url.take_all("ssl"), url.take_all("tls")].concat() {
        match switch.to_lowercase().as_str() {
            "true" | "1" => url.wants_tls = true,
            "false" | "0" if !url.wants_tls => {}
            _ => return Err("`ssl` and `tls` are true or false, and must agree with the scheme".into()),
        }
    }
    Ok(())
}
