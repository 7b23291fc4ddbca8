//! A store's URL in parts, for a backend to read as its other clients do.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// The parts of `scheme+variant://username:password@host,host/path?name=value`.
#[derive(Default)]
pub struct StoreUrl {
    /// In lower case.
    pub scheme: String,
    /// What follows a `+` in the scheme. A backend takes one that it knows, and any other is refused.
    pub variant: Option<String>,
    /// Whether it asks for TLS, by its scheme or otherwise.
    pub wants_tls: bool,
    /// Decoded.
    pub username: Option<String>,
    /// Decoded.
    pub password: Option<String>,
    /// Whether the username is in fact the password, should the store turn out to have no other.
    pub username_may_be_password: bool,
    /// Each `host` or `host:port`, with its %-escapes.
    pub hosts: Vec<String>,
    /// Without its outer slashes, and with its %-escapes.
    pub path: String,
    /// Decoded, and in order. Each one that a backend leaves here is a key of the store.
    pub parameters: Vec<(String, String)>,
}

impl StoreUrl {
    /// Adds a parameter.
    pub fn add(&mut self, name: &str, value: impl Into<String>) {
        self.parameters.push((name.into(), value.into()));
    }

    /// Whether it has a parameter.
    pub fn has(&self, name: &str) -> bool {
        self.parameters.iter().any(|(own, _)| own == name)
    }

    /// Removes a parameter, however often it is given, and returns its values.
    pub fn take_all(&mut self, name: &str) -> Vec<String> {
        self.parameters.extract_if(.., |(own, _)| own == name).map(|(_, value)| value).collect()
    }

    /// Removes a parameter that may be given once, and returns its value.
    pub fn take(&mut self, name: &str) -> Result<Option<String>, String> {
        let mut values = self.take_all(name);
        if values.len() > 1 {
            return Err(format!("gives `{name}` twice"));
        }
        Ok(values.pop())
    }

    /// Gives parameters other names, from the first of each pair to the second.
    pub fn rename(&mut self, names: &[(&str, &str)]) {
        for (name, _) in &mut self.parameters {
            if let Some((_, new)) = names.iter().find(|(old, _)| old == name) {
                *name = (*new).into();
            }
        }
    }

    /// Removes parameters that mean nothing to leasehold.
    pub fn ignore(&mut self, names: &[&str]) {
        self.parameters.retain(|(name, _)| !names.contains(&name.as_str()));
    }

    /// Removes the path's first segment, and returns it decoded.
    pub fn take_path_segment(&mut self) -> Result<String, String> {
        let (first, rest) = self.path.split_once('/').unwrap_or((&self.path, ""));
        let decoded = percent_decode_str(first).decode_utf8();
        let first = decoded.map_err(|_| "its path has a %-escape that is not UTF-8")?.into_owned();
        self.path = rest.into();
        Ok(first)
    }
}

/// Text as it is written in any part of a URL.
pub fn url_escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Whether an address has no scheme, and is a list such as `h1:2181,h2:2181/path` in which every port is this one.
pub fn lists_only_port(address: &str, port: u16) -> bool {
    let hosts = address.split(['/', '?']).next().unwrap_or_default();
    hosts.split(',').all(|host| host.trim().ends_with(&format!(":{port}")))
}
