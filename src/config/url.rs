//! Turns a store's URL into the keys that it stands for. No error quotes a login or a parameter's value.

use super::endpoints::{self, decoded};
use super::path::{self, Table, as_table};
use crate::backend::Value;
use crate::backends::{self, BuiltIn, Dialect};

const MAX_URL_BYTES: usize = 16 << 10;

/// The keys of which a store has one at most.
pub(super) const PASSWORD_KEYS: [&str; 3] = ["password", "password_env", "password_file"];

/// libpq's names for keys that every store has.
const POSTGRES_NAMES: [(&str, &str); 4] = [
    ("user", "username"),
    ("sslrootcert", "tls.ca_file"),
    ("sslcert", "tls.cert_file"),
    ("sslkey", "tls.key_file"),
];

/// Replaces the `url` of a store's table, which must not say twice what that says.
pub(super) fn expand(store: &mut Table) -> Result<(), String> {
    let mut keys = match store.remove("url") {
        None | Some(Value::Unset) => return Ok(()),
        Some(Value::Text(url)) => read(&url)?,
        Some(_) => return Err("expected text in quotes".into()),
    };
    // Whether an outside backend has this scheme is known when the client is made.
    let scheme = keys.get("backend").and_then(Value::text).unwrap_or_default();
    let named = store.get("backend").and_then(Value::text);
    if named
        .is_some_and(|named| backends::find(&scheme).is_none() || named.trim().eq_ignore_ascii_case(&scheme))
    {
        keys.remove("backend");
    }
    join(store, keys).map_err(|key| format!("stands for `{key}`, which the store has too; keep one"))
}

/// Puts a URL in place of where a store was, and of whatever else it says.
pub(super) fn replace(store: &mut Value, url: &str) -> Result<(), String> {
    let keys = read(url)?;
    let has_password = PASSWORD_KEYS.iter().any(|key| keys.contains_key(*key));
    as_table(store).retain(|key, _| {
        !(["mode", "master_name"].contains(&key.as_str())
            || has_password && PASSWORD_KEYS.contains(&key.as_str()))
    });
    path::merge(store, Value::Table(keys));
    Ok(())
}

/// Fails with a key on which the two disagree.
fn join(table: &mut Table, other: Table) -> Result<(), String> {
    other.into_iter().try_for_each(|(key, new)| match (table.entry(key.clone()).or_default(), new) {
        (Value::Table(old), Value::Table(new)) => join(old, new).map_err(|inner| format!("{key}.{inner}")),
        (old, new) if *old == Value::Unset || *old == new => {
            *old = new;
            Ok(())
        }
        _ => Err(key),
    })
}

fn read(url: &str) -> Result<Table, String> {
    if url.len() > MAX_URL_BYTES {
        return Err("is longer than 16 KiB".into());
    }
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
    };
    let (scheme, rest) = (url.trim().split_once("://").filter(|(scheme, _)| is_scheme(scheme)))
        .ok_or("has no scheme; start it with one such as redis://, etcd://, zk:// or memory://")?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // Past this check, whatever follows the last `@` is no part of a password.
    if rest.contains('@') || url.contains('#') {
        return Err("has a `#`, or an `@` after its host; in a password or a parameter, write / ? # @ as %2F %3F %23 %40".into());
    }
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (username, password) = login.split_once(':').unwrap_or((login, ""));
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let scheme = scheme.to_lowercase();
    let (scheme, mode) = match scheme.split_once('+') {
        Some((base, mode)) if backend_of(base).is_some_and(|backend| backend.name == "redis") => {
            (base, Some(mode))
        }
        _ => (scheme.as_str(), None),
    };
    let built_in = backend_of(scheme);
    let backend = built_in.map_or(scheme, |backend| backend.name);

    let mut keys = Keys::default();
    keys.add("backend", Some(backend.into()))?;
    keys.add("username", decoded(username).map_err(|cause| format!("its username {cause}"))?)?;
    keys.add("password", decoded(password).map_err(|cause| format!("its password {cause}"))?)?;
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let key = decoded(key).map_err(|cause| format!("a parameter's name {cause}"))?.unwrap_or_default();
        let value = decoded(value).map_err(|cause| format!("its parameter `{key}` {cause}"))?;
        let renamed = POSTGRES_NAMES.iter().find(|(name, _)| backend == "postgres" && *name == key);
        keys.add(renamed.map_or(&key, |(_, ours)| ours), Some(value.unwrap_or_default()))?;
    }
    if let Some(key) = ["endpoints", "url"].into_iter().find(|key| keys.0.contains_key(*key)) {
        return Err(format!("cannot have the parameter `{key}`"));
    }

    let (mut hosts, mut path) = (hosts.to_owned(), path.trim_matches('/').to_owned());
    match mode {
        None if backend == "postgres" => keys.take_postgres_address(&mut hosts, &mut path),
        None | Some("cluster" | "redlock") => {}
        Some("sentinel") => {
            let (master, database) = path.split_once('/').unwrap_or((&path, ""));
            keys.add("master_name", decoded(master).map_err(|cause| format!("its path {cause}"))?)?;
            if !keys.0.contains_key("master_name") {
                return Err("its path lacks the primary's name; write redis+sentinel://h1,h2/MASTER".into());
            }
            path = database.into();
        }
        Some(_) => {
            return Err(format!("its scheme is {scheme}, or that with +sentinel, +cluster or +redlock"));
        }
    }
    keys.add("mode", mode.map(Into::into))?;

    let hosts = hosts.split(',').filter(|host| !host.trim().is_empty());
    let paths = [path.as_str()].into_iter().chain(std::iter::repeat(""));
    let servers: Vec<_> =
        hosts.zip(paths).map(|(host, path)| format!("{scheme}://{}/{path}", host.trim())).collect();
    match built_in {
        Some(_) if backend == "memory" && !(servers.is_empty() && path.is_empty()) => {
            return Err("memory:// has no host and no path; write memory://?namespace=NAME".into());
        }
        Some(_) if backend != "memory" && servers.is_empty() => return Err("has no host".into()),
        Some(backend) => drop(
            endpoints::read(servers.iter().map(String::as_str), &backend.dialect)
                .map_err(|(_, cause)| cause)?,
        ),
        None => {}
    }
    keys.0.insert("endpoints".into(), Value::List(servers.into_iter().map(Value::Text).collect()));
    // With a table of its own, TLS stays on when a variable replaces the endpoints.
    if built_in.is_some_and(|backend| backend.dialect.secure.contains(&scheme)) {
        keys.0.entry("tls".into()).or_insert(Value::Table(Table::new()));
    }
    Ok(std::mem::take(as_table(&mut path::nest(keys.0)?)))
}

/// A scheme such as `http` may start an endpoint, but names no backend.
fn backend_of(scheme: &str) -> Option<&'static BuiltIn> {
    let has = |backend: &&BuiltIn| {
        backend.dialect.uses_tls(scheme).is_some() && Dialect::OUTSIDE.uses_tls(scheme).is_none()
    };
    backends::find(scheme).or_else(|| backends::BUILT_IN.iter().find(has))
}

#[derive(Default)]
struct Keys(Table);

impl Keys {
    fn add(&mut self, key: &str, value: Option<String>) -> Result<(), String> {
        match value.and_then(|value| self.0.insert(key.into(), Value::Text(value))) {
            Some(_) => Err(format!("gives `{key}` twice")),
            None => Ok(()),
        }
    }

    /// libpq also takes the address as parameters, and those win.
    fn take_postgres_address(&mut self, hosts: &mut String, path: &mut String) {
        use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

        let mut take = |key| self.0.remove(key).as_ref().and_then(Value::text);
        if let Some(database) = take("dbname") {
            *path = utf8_percent_encode(&database, NON_ALPHANUMERIC).to_string();
        }
        let split = |host: &'_ str| match host.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((host, port)) => (host.to_owned(), port.to_owned()),
            None => (host.to_owned(), String::new()),
        };
        let (mut names, mut ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split).unzip();
        if let Some(named) = take("host") {
            let bracketed =
                |host: &str| if host.contains(':') { format!("[{host}]") } else { host.replace('/', "%2F") };
            names = named.split(',').map(bracketed).collect();
        }
        if let Some(named) = take("port") {
            ports = named.split(',').map(String::from).collect();
        }
        let joined =
            |(name, port): (String, &String)| if port.is_empty() { name } else { format!("{name}:{port}") };
        *hosts = names.into_iter().zip(ports.iter().cycle()).map(joined).collect::<Vec<_>>().join(",");
        if self.0.get("tls.ca_file") == Some(&Value::Text("system".into())) {
            self.0.insert("tls.ca_file".into(), Value::Unset);
        }
    }
}
