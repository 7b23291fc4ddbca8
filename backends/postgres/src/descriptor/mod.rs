//! How a config names and opens a PostgreSQL store, and how libpq and other drivers write its address.

mod forms;

use std::sync::Arc;

use leasehold_core::{Descriptor, StoreUrl, url_escaped};

use crate::backend::PostgresBackend;
use crate::options::Options;

/// libpq's names for keys that every store has.
const LIBPQ_NAMES: &[(&str, &str)] = &[
    ("user", "username"),
    ("sslrootcert", "tls.ca_file"),
    ("sslcert", "tls.cert_file"),
    ("sslkey", "tls.key_file"),
];

/// As in `postgresql+psycopg2://`.
const SQLALCHEMY_DRIVERS: &[&str] =
    &["aiopg", "asyncpg", "pg8000", "psycopg", "psycopg_async", "psycopg2", "psycopg2cffi", "pygresql"];

/// The backend `postgres`.
pub fn descriptor() -> Descriptor {
    Descriptor {
        check_options: Some(Descriptor::options::<Options>),
        address_keys: &["hostaddr"],
        default_port: Some(5432),
        plain_schemes: &["postgres", "postgresql", "postgis", "pgsql"],
        tls_schemes: &[],
        to_url: forms::to_url,
        read_url,
        takes_sockets: true,
        lacks_tls: cfg!(not(feature = "tls")),
        has_scratch: true,
        ..Descriptor::new("postgres", |settings, runtime| {
            Ok(Arc::new(PostgresBackend::new(settings, runtime)?))
        })
    }
}

fn read_url(url: &mut StoreUrl) -> Result<(), String> {
    url.variant.take_if(|driver| SQLALCHEMY_DRIVERS.contains(&driver.as_str()));
    // To libpq, an empty value is none.
    let is_libpqs = |name: &str| {
        matches!(name, "host" | "hostaddr" | "port" | "dbname" | "password")
            || LIBPQ_NAMES.iter().any(|(theirs, _)| *theirs == name)
    };
    url.parameters.retain(|(name, value)| !(value.is_empty() && is_libpqs(name)));
    if let Some(database) = url.take("dbname")? {
        url.path = url_escaped(&database);
    }
    read_servers(url)?;
    read_certificates(url)?;
    url.rename(LIBPQ_NAMES);
    Ok(())
}

/// The parameters `host` and `port` each replace their own part of the hosts before the path.
fn read_servers(url: &mut StoreUrl) -> Result<(), String> {
    let (mut names, mut ports): (Vec<_>, Vec<_>) = url.hosts.iter().map(|host| split_port(host)).unzip();

    let mut listed = items(url.take_all("host"));
    if listed.is_empty() && names.iter().all(String::is_empty) {
        let addresses = url.parameters.iter().filter(|(name, _)| name == "hostaddr");
        listed = items(addresses.map(|(_, addresses)| addresses.clone()).collect());
    }
    if !listed.is_empty() {
        names = listed.iter().map(|host| as_url_host(host)).collect();
    }
    let listed_ports = items(url.take_all("port"));
    if !listed_ports.is_empty() {
        ports = listed_ports.iter().map(|port| url_escaped(port)).collect();
    }

    // libpq would look at PGHOST and at how it was compiled, so a service and a cron line could reach two servers.
    if names.iter().all(String::is_empty) {
        return Err(
            "has no host; for the local socket, add its folder, such as host=/var/run/postgresql".into()
        );
    }
    if ports.len() <= 1 {
        ports = vec![ports.pop().unwrap_or_default(); names.len()];
    }
    if ports.len() != names.len() {
        return Err("needs one port, or as many as it has hosts".into());
    }
    let join = |(name, port): (String, String)| if port.is_empty() { name } else { format!("{name}:{port}") };
    url.hosts = names.into_iter().zip(ports).map(join).collect();
    Ok(())
}

/// libpq separates the items of a list by commas, and SQLAlchemy repeats the parameter.
fn items(values: Vec<String>) -> Vec<String> {
    values.iter().flat_map(|value| value.split(',')).map(|item| item.trim().to_owned()).collect()
}

fn split_port(host: &str) -> (String, String) {
    let (name, port) = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((host, ""));
    (name.into(), port.into())
}

/// The parameter `host` has a socket's folder without escapes, and an IPv6 address without brackets.
fn as_url_host(host: &str) -> String {
    if host.contains(['/', '@']) {
        url_escaped(host)
    } else if host.parse::<std::net::Ipv6Addr>().is_ok() {
        format!("[{host}]")
    } else {
        host.into()
    }
}

fn read_certificates(url: &mut StoreUrl) -> Result<(), String> {
    // A client's certificate needs its key. Alone, `sslcert` is Prisma's name for the authorities.
    if !url.has("sslkey") && !url.has("tls.key_file") && !url.has("sslrootcert") {
        url.rename(&[("sslcert", "sslrootcert")]);
    }
    match url.take("sslrootcert")? {
        // To libpq, this word means the system's authorities, and implies `verify-full`.
        Some(file) if file == "system" => url.wants_tls = true,
        Some(file) => url.add("sslrootcert", file),
        None => {}
    }
    Ok(())
}
