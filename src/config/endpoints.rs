//! Reads endpoints. An entry may hold a password, so no error quotes one.

use leasehold_core::Descriptor;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::screen::holds_password;
use crate::backend::Endpoint;

const MAX_ENDPOINTS: usize = 1024;
const FORM: &str = "write host:port, with an IPv6 address in brackets and a password in the `password` key";

/// What a store's endpoints say together.
#[derive(Default)]
pub(super) struct Addresses {
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) path: Option<String>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) tls: Option<bool>,
}

/// The error is the place of the endpoint at fault, and the cause.
pub(super) fn read<'a>(
    entries: impl Iterator<Item = &'a str>,
    backend: &Descriptor,
    default_port: Option<u16>,
) -> Result<Addresses, (usize, String)> {
    let mut addresses = Addresses::default();
    for entry in entries {
        if is_connection_string(entry) {
            let cause = "is a connection string with options; write rediss://:PASSWORD@host:port for TLS, or \
                         host:port with the `password` and `tls` keys";
            return Err((addresses.endpoints.len(), cause.into()));
        }
        // In a single URL with a login, a comma belongs to the password.
        let login = entry.contains('@') && entry.matches("://").count() <= 1;
        for piece in entry.split(|c| c == ',' && !login).map(str::trim).filter(|piece| !piece.is_empty()) {
            let place = addresses.endpoints.len();
            addresses.add(piece, backend, default_port).map_err(|cause| (place, cause))?;
        }
    }
    Ok(addresses)
}

/// As in `host:6380,password=abc,ssl=True`, where the end of a password with an `@` would pass for a host.
fn is_connection_string(entry: &str) -> bool {
    let mut options = entry.split([',', ';']).filter_map(|option| option.split_once('='));
    !entry.contains("://")
        && options.any(|(key, _)| {
            ["password", "pwd", "ssl"].iter().any(|known| key.trim().eq_ignore_ascii_case(known))
        })
}

pub(super) fn is_host_name(host: &str) -> bool {
    (1..=254).contains(&host.len()) && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

impl Addresses {
    fn add(&mut self, text: &str, backend: &Descriptor, default_port: Option<u16>) -> Result<(), String> {
        if self.endpoints.len() == MAX_ENDPOINTS {
            return Err(format!("a store has at most {MAX_ENDPOINTS} endpoints"));
        }
        let (scheme, rest) =
            text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        if let Some(scheme) = scheme {
            let tls = backend.uses_tls(scheme).ok_or_else(|| {
                format!(
                    "write host:port, or a URL whose scheme is one of {:?}",
                    [backend.plain_schemes, backend.tls_schemes].concat()
                )
            })?;
            agree(&mut self.tls, Some(tls), "use of TLS")?;
        }
        // A scheme that the parser does not know keeps it from dropping a port such as 80.
        let url = Url::parse(&format!("store://{rest}")).map_err(|cause| format!("{cause}; {FORM}"))?;
        if url.query().is_some() || url.fragment().is_some() || url.path().contains(['@', ',', ':']) {
            return Err(format!("has more than an address and a path; {FORM}"));
        }
        let host = host_of(&url, backend).ok_or_else(|| format!("has no valid host; {FORM}"))?;
        let port =
            url.port().or(default_port).filter(|&port| port != 0).ok_or("needs a port from 1 to 65535")?;
        let endpoint = Endpoint::new(host, port);
        if self.endpoints.contains(&endpoint) {
            return Err("lists a server twice".into());
        }
        self.endpoints.push(endpoint);
        let path = decoded(url.path().trim_matches('/'))?;
        let username = decoded(url.username())?;
        if path.iter().chain(&username).any(|part| holds_password(part)) {
            return Err("has a password in its path or username; parameters start with `?`".into());
        }
        agree(&mut self.path, path, "path")?;
        agree(&mut self.username, username, "username")?;
        agree(&mut self.password, decoded(url.password().unwrap_or_default())?, "password")
    }
}

/// A name in lower case, an address without brackets, or a socket's folder as it was written.
fn host_of(url: &Url, backend: &Descriptor) -> Option<String> {
    let host = match url.host()? {
        Host::Ipv6(address) => return Some(address.to_string()),
        host => host.to_string(),
    };
    if is_host_name(&host) {
        return Some(host.to_lowercase());
    }
    let folder = decoded(&host).ok()??;
    let is_socket = backend.takes_sockets && folder.starts_with('/') && !folder.contains(char::is_control);
    (is_socket && !holds_password(&folder)).then_some(folder)
}

pub(super) fn decoded(part: &str) -> Result<Option<String>, String> {
    let text = percent_decode_str(part).decode_utf8().map_err(|_| "has a %-escape that is not UTF-8")?;
    Ok((!text.is_empty()).then(|| text.into()))
}

fn agree<T: PartialEq>(known: &mut Option<T>, new: Option<T>, what: &str) -> Result<(), String> {
    match new {
        Some(new) if known.as_ref().is_some_and(|known| *known != new) => {
            return Err(format!("its {what} differs from an earlier endpoint's"));
        }
        Some(new) => *known = Some(new),
        None => {}
    }
    Ok(())
}
