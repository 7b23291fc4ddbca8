//! Reads endpoints. An entry may hold a password, so no error quotes one.

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::Fault;
use crate::backend::{Endpoint, Secret};
use crate::backends::Dialect;

/// What a store's endpoints say together.
#[derive(Default)]
pub(super) struct Addresses {
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) path: Option<String>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) tls: Option<bool>,
}

pub(super) fn read(entries: &[Secret], dialect: &Dialect) -> Result<Addresses, Fault> {
    let mut addresses = Addresses::default();
    let pieces = entries.iter().flat_map(|entry| {
        let entry = entry.expose();
        // In a single URL with a login, a comma belongs to the password.
        let login = entry.contains('@') && entry.matches("://").count() <= 1;
        entry.split(move |c| c == ',' && !login)
    });
    for (index, piece) in pieces.map(str::trim).filter(|piece| !piece.is_empty()).enumerate() {
        addresses
            .add(piece, dialect)
            .map_err(|cause| Fault::at(format_args!("endpoints[{index}]"), cause))?;
    }
    Ok(addresses)
}

impl Addresses {
    fn add(&mut self, text: &str, dialect: &Dialect) -> Result<(), String> {
        let (scheme, rest) =
            text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        if let Some(scheme) = scheme.map(str::to_lowercase) {
            let Dialect { plain, secure, .. } = *dialect;
            let tls = secure.contains(&&*scheme);
            if !tls && !plain.contains(&&*scheme) {
                return Err(format!(
                    "write host:port, or a URL whose scheme is one of {:?}",
                    [plain, secure].concat()
                ));
            }
            agree(&mut self.tls, Some(tls), "use of TLS")?;
        }
        let form = "write host:port, with an IPv6 address in brackets and a password in the `password` key";
        // A scheme that the parser does not know keeps it from dropping a port such as 80.
        let url = Url::parse(&format!("store://{rest}")).map_err(|cause| format!("{cause}; {form}"))?;
        if url.query().is_some() || url.fragment().is_some() || url.path().contains(['@', ',', ':']) {
            return Err(format!("has more than an address and a path; {form}"));
        }
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) if !host.to_string().contains([',', ';', '%', '"', '\'']) => {
                host.to_string().to_lowercase()
            }
            _ => return Err(format!("has no valid host; {form}")),
        };
        let port =
            url.port().or(dialect.port).filter(|&port| port != 0).ok_or("needs a port from 1 to 65535")?;
        let endpoint = Endpoint::new(host, port);
        if self.endpoints.contains(&endpoint) {
            return Err(format!("{endpoint} is listed twice"));
        }
        self.endpoints.push(endpoint);
        agree(&mut self.path, decoded(url.path().trim_matches('/'))?, "path")?;
        agree(&mut self.username, decoded(url.username())?, "username")?;
        agree(&mut self.password, decoded(url.password().unwrap_or_default())?, "password")
    }
}

fn decoded(part: &str) -> Result<Option<String>, String> {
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
