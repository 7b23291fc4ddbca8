//! Turns a store's URL into the keys that it stands for. No error quotes a login or a parameter's value.

use leasehold_core::{Descriptor, StoreUrl};

use super::endpoints::{self, decoded};
use super::password::password_given_by;
use super::path::{self, Table, as_table};
use crate::backend::{Value, shown_name};
use crate::backends::{self, BUILT_IN};

const MAX_URL_BYTES: usize = 16 << 10;

/// The key under which a URL leaves a username that [may be its password](StoreUrl::username_may_be_password). A dot
/// keeps it apart from every key of a backend.
pub(super) const LONE_LOGIN: &str = "url.login";

/// Replaces the `url` of a store's table, which must not say twice what that says.
pub(super) fn expand(store: &mut Table) -> Result<(), String> {
    let mut keys = match store.remove("url") {
        None | Some(Value::Unset) => return Ok(()),
        Some(Value::Text(url)) => read(&url)?,
        Some(_) => return Err("expected text in quotes".into()),
    };
    // Whether an outside backend has this scheme is known when the client is made.
    let of_url = keys.get("backend").map(Value::word).unwrap_or_default();
    if let Some(named) = store.get("backend").map(Value::word)
        && (backends::by_name(&of_url).is_none() || named.eq_ignore_ascii_case(&of_url))
    {
        keys.remove("backend");
    }
    join(store, keys).map_err(|key| format!("stands for `{key}`, which the store has too; keep one"))
}

/// Puts a URL in place of where a store was, and of whatever else it says.
pub(super) fn replace(store: &mut Value, url: &str) -> Result<(), String> {
    let keys = read(url)?;
    let table = as_table(store);
    let old_backend = table.get("backend").and_then(|name| backends::by_name(&name.word().to_lowercase()));
    let address_keys = old_backend.map_or(&[][..], |backend| backend.address_keys);
    let new_passwords: Vec<_> = keys.keys().filter_map(|key| password_given_by(key)).collect();
    table.retain(|key, _| {
        let is_replaced_password = password_given_by(key).is_some_and(|name| new_passwords.contains(&name));
        !is_replaced_password && !address_keys.contains(&key.as_str())
    });
    path::merge(store, Value::Table(keys));
    Ok(())
}

/// Fails with a key on which the two disagree.
fn join(table: &mut Table, other: Table) -> Result<(), String> {
    for (key, new) in other {
        let shown = shown_name(&key).to_owned();
        match (table.entry(key).or_default(), new) {
            (Value::Table(old), Value::Table(new)) => {
                join(old, new).map_err(|inner| format!("{shown}.{inner}"))?
            }
            (old, new) if *old == Value::Unset || *old == new => *old = new,
            _ => return Err(shown),
        }
    }
    Ok(())
}

fn read(address: &str) -> Result<Table, String> {
    if address.len() > MAX_URL_BYTES {
        return Err("is longer than 16 KiB".into());
    }
    let address = address.trim();
    let rewritten = BUILT_IN.iter().find_map(|backend| (backend.to_url)(address).transpose()).transpose()?;
    let mut url = split(rewritten.as_deref().unwrap_or(address))?;
    let backend = find_backend(&mut url);
    if let Some(backend) = backend {
        url.wants_tls = backend.uses_tls(&url.scheme) == Some(true);
        (backend.read_url)(&mut url)?;
        if url.variant.is_some() {
            return Err(format!("its scheme has a `+` and a word that {} does not know", backend.name));
        }
    }
    into_keys(url, backend)
}

fn split(url: &str) -> Result<StoreUrl, String> {
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
    };
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
        let schemes = "redis://, etcd://, zk://, postgres:// or memory://";
        return Err(format!(
            "has no scheme; start it with one such as {schemes}{}",
            backends::feature_hint("")
        ));
    };
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let place = without_repeated_scheme(place, scheme);
    let (authority, path) = place.split_once('/').unwrap_or((&place, ""));
    // Past this check, whatever follows the last `@` of the authority is no part of a password.
    if url.contains('#') || path.contains('@') || query.split('&').any(has_stray_at) {
        return Err("has a `#`, or an `@` after its host; in a password or a parameter, write / ? # @ as %2F %3F %23 %40".into());
    }
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (username, password) = login.split_once(':').unwrap_or((login, ""));
    Ok(StoreUrl {
        scheme: scheme.to_lowercase(),
        username: decoded(username).map_err(|cause| format!("its username {cause}"))?,
        password: decoded(password).map_err(|cause| format!("its password {cause}"))?,
        hosts: hosts.split(',').map(str::trim).filter(|host| !host.is_empty()).map(String::from).collect(),
        path: path.trim_matches('/').into(),
        parameters: parameters(query)?,
        ..StoreUrl::default()
    })
}

/// Reads a list of URLs, as in `http://h1:2379,http://h2:2379`, as one. With a login, a comma may be the password's.
fn without_repeated_scheme(place: &str, scheme: &str) -> String {
    if place.contains('@') {
        return place.into();
    }
    let separator = format!("{scheme}://");
    let servers: Vec<_> =
        place.split(&separator).map(|server| server.trim_end_matches([',', ' ', '/'])).collect();
    servers.join(",")
}

/// An `@` in a login that is given as a parameter is plainly no end of a password before it.
fn has_stray_at(parameter: &str) -> bool {
    parameter.contains('@')
        && !["user=", "username=", "password="].iter().any(|name| parameter.starts_with(name))
}

fn parameters(query: &str) -> Result<Vec<(String, String)>, String> {
    let mut parameters: Vec<(String, String)> = Vec::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let follows_password = parameters.last().is_some_and(|(name, _)| name.ends_with("password"));
        if follows_password && !parameter.contains('=') {
            return Err(
                "has a parameter without `=` after its password; in a password, write & as %26".into()
            );
        }
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let name = decoded(name).map_err(|cause| format!("a parameter's name {cause}"))?.unwrap_or_default();
        let value =
            decoded(value).map_err(|cause| format!("its parameter `{}` {cause}", shown_name(&name)))?;
        parameters.push((name, value.unwrap_or_default()));
    }
    Ok(parameters)
}

/// The built-in backend that the scheme names, whole or before a `+`. In the second case the scheme is split.
fn find_backend(url: &mut StoreUrl) -> Option<&'static Descriptor> {
    if let Some(backend) = backends::by_scheme(&url.scheme) {
        return Some(backend);
    }
    let (base, variant) = url.scheme.split_once('+')?;
    let backend = backends::by_scheme(base)?;
    url.variant = Some(variant.into());
    url.scheme = base.into();
    Some(backend)
}

fn into_keys(url: StoreUrl, backend: Option<&Descriptor>) -> Result<Table, String> {
    let servers = servers(&url, backend)?;
    let lone_login = url.username.clone().filter(|_| url.username_may_be_password && url.password.is_none());
    let name = backend.map_or(url.scheme, |backend| backend.name.clone());
    let head = [("backend", Some(name)), ("username", url.username), ("password", url.password)];
    let head = head.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));

    let mut keys = Table::new();
    for (key, value) in head.chain(url.parameters) {
        if key == "endpoints" || key == "url" {
            return Err(format!("cannot have the parameter `{key}`"));
        }
        if keys.contains_key(&key) {
            return Err(format!("gives `{}` twice", shown_name(&key)));
        }
        keys.insert(key, Value::Text(value));
    }
    keys.insert("endpoints".into(), Value::List(servers.into_iter().map(Value::Text).collect()));
    // With a table of its own, TLS stays on when a variable replaces the endpoints.
    if url.wants_tls {
        keys.entry("tls".into()).or_insert(Value::Table(Table::new()));
    }
    let mut keys = path::nest(keys)?;
    if let Some(login) = lone_login {
        keys.insert(LONE_LOGIN.into(), Value::Text(login));
    }
    Ok(keys)
}

/// An endpoint for each host. The first has the path.
fn servers(url: &StoreUrl, backend: Option<&Descriptor>) -> Result<Vec<String>, String> {
    let paths = [url.path.as_str()].into_iter().chain(std::iter::repeat(""));
    let servers: Vec<_> = url
        .hosts
        .iter()
        .zip(paths)
        .map(|(host, path)| format!("{}://{}/{path}", url.scheme, host.trim()))
        .collect();
    if let Some(backend) = backend {
        if servers.is_empty() && backend.default_port.is_some() {
            return Err("has no host".into());
        }
        // They are read now too, so that an error names the URL and not an endpoint that nobody wrote.
        endpoints::read(servers.iter().map(String::as_str), backend, backend.default_port)
            .map_err(|(_, cause)| cause)?;
    }
    Ok(servers)
}
