//! One store's table, and the settings that it stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use leasehold_core::{Descriptor, StorePolicy};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::credentials::{Callback, SecretFiles, TlsTable};
use super::endpoints::{self, Addresses};
use super::fault::{Fault, read_key, read_table};
use super::password::{PasswordKeys, password_given_by};
use super::path::{Table, as_table};
use super::screen;
use super::url::LONE_LOGIN;
use super::values::{EndpointList, Span, Word};
use crate::backend::{AfterDataLoss, Secret, Settings, Tls, Value, shown_name};
use crate::{MAX_GENERATION, backends};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_NAMESPACE_BYTES: usize = 64;

/// The keys of a store that holds another library's locks. To a backend that has no protocols, they are its own.
const PROTOCOL_KEYS: [&str; 2] = ["protocol", "key"];

#[derive(Clone)]
pub(crate) struct StoreTable {
    backend: Word,
    keys: CommonKeys,
    password: PasswordKeys,
    /// The username of its `url`, if that is the password unless the store has another.
    lone_login: Option<Secret>,
    /// The backend's own keys.
    options: Table,
    /// Those of a built-in backend's own keys that are passwords, and are given as a variable or a file.
    other_passwords: Vec<PasswordKeys>,
    pub(super) scratch: Option<String>,
}

/// The keys that every store has, but for its password.
#[derive(Clone, Deserialize)]
struct CommonKeys {
    backend: Option<Word>,
    endpoints: Option<EndpointList>,
    namespace: Option<String>,
    ttl: Option<Span>,
    generation: Option<u8>,
    after_data_loss: Option<AfterDataLoss>,
    request_timeout: Option<Span>,
    retry_attempts: Option<u32>,
    retry_interval: Option<Span>,
    breaker_threshold: Option<u32>,
    max_waiters: Option<usize>,
    warn_after_wait: Option<Span>,
    warn_after_hold: Option<Span>,
    username: Option<String>,
    tls: Option<TlsTable>,
    /// Only the names of the other keys, since serde's buffering would lose how their values were spelt.
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

pub(crate) fn check_ttl(ttl: Duration) -> Result<Duration, String> {
    if ttl < Duration::from_secs(1) || ttl > DAY {
        return Err(format!("a TTL is from 1s to 1 day, not {}", humantime::format_duration(ttl)));
    }
    Ok(ttl)
}

/// A namespace that ends in an id, and starts with as much of the given one as fits.
pub(crate) fn namespace_beside(namespace: &str, id: &str) -> String {
    let room = MAX_NAMESPACE_BYTES.saturating_sub(id.len() + 1);
    let kept = namespace.char_indices().take_while(|(at, letter)| at + letter.len_utf8() <= room);
    format!("{}-{id}", kept.map(|(_, letter)| letter).collect::<String>())
}

impl StoreTable {
    /// Checks all that needs no files, no environment and no outside backend.
    pub(super) fn read(mut value: Value) -> Result<Self, Fault> {
        let keys: CommonKeys = read_table(&value)?;
        let backend =
            keys.backend.clone().ok_or_else(|| Fault::at("backend", "is missing; give it, or a `url`"))?;
        let built_in = backends::by_name(backend.as_str());

        let table = as_table(&mut value);
        let password = PasswordKeys::take(table, "password")?;
        let lone_login = table.remove(LONE_LOGIN).and_then(|login| login.as_text().map(Secret::from));
        let other_passwords = if built_in.is_some() { take_other_passwords(table)? } else { Vec::new() };
        for (key, value) in table.iter() {
            screen::refuse_blank(key, value)?;
            // An outside backend's own key may well be a URL with a login.
            if built_in.is_some() || !keys.others.contains_key(key) {
                screen::refuse_password(key, value)?;
            }
        }
        table.retain(|key, _| keys.others.contains_key(key));

        let options = std::mem::take(table);
        let store = Self { backend, keys, password, lone_login, options, other_passwords, scratch: None };
        if let Some(descriptor) = built_in {
            store.check_options(descriptor)?;
        }
        Ok(store)
    }

    pub(crate) fn backend(&self) -> &str {
        self.backend.as_str()
    }

    pub(super) fn namespace(&self) -> &str {
        self.keys.namespace.as_deref().map_or("leasehold", str::trim)
    }

    pub(super) fn isolated(&self, namespace: &str, ttl: Option<Duration>) -> Self {
        let mut store = self.clone();
        store.keys.namespace = Some(namespace.into());
        store.keys.ttl = ttl.map(Span).or(self.keys.ttl);
        store.keys.max_waiters = None;
        store
    }

    /// The other library whose locks it holds, and the template of that library's keys.
    pub(crate) fn protocol(&self, descriptor: &Descriptor) -> Result<Option<(String, String)>, Fault> {
        if descriptor.open_protocol.is_none() {
            return Ok(None);
        }
        let protocol: Option<Word> = read_key(&self.options, "protocol")?;
        let key: Option<String> = read_key(&self.options, "key")?;
        match (protocol, key) {
            (None, None) => Ok(None),
            (None, Some(_)) => {
                Err(Fault::at("key", "is the key of another library's locks, and needs `protocol`"))
            }
            (Some(protocol), key) => {
                Ok(Some((protocol.as_str().into(), key.unwrap_or_else(|| "{name}".into()))))
            }
        }
    }

    /// Reads its files and variables, and checks the rest.
    pub(crate) fn resolve(
        &self,
        descriptor: &Descriptor,
        folder: &Path,
        callback: Option<Callback>,
    ) -> Result<(Settings, StorePolicy), Fault> {
        self.check_options(descriptor)?;
        let policy = self.keys.policy()?;
        let mut settings = Settings::default();
        settings.ttl = policy.ttl;
        settings.request_timeout = policy.request_timeout;
        settings.after_data_loss = policy.after_data_loss;
        settings.signals = policy.signals.clone();
        settings.scratch = self.scratch.clone();
        settings.namespace = self.namespace().into();
        if !(1..=MAX_NAMESPACE_BYTES).contains(&settings.namespace.len()) {
            return Err(Fault::at("namespace", format_args!("is 1 to {MAX_NAMESPACE_BYTES} bytes long")));
        }

        let mut files = SecretFiles::default();
        let mut options = self.backends_keys(descriptor);
        for keys in &self.other_passwords {
            if let Some(password) = keys.read(None, folder, &mut files)? {
                options.insert(keys.name.clone(), Value::Text(password.expose().into()));
            }
        }
        settings.set_options(options);

        let addresses = self.addresses(descriptor, (descriptor.port_by_options)(&settings))?;
        settings.endpoints = addresses.endpoints;
        settings.path = addresses.path;
        settings.password = self.password.read(addresses.password, folder, &mut files)?;
        settings.username = match (self.keys.username.as_deref().map(str::trim), addresses.username) {
            (Some(key), Some(url)) if key != url => {
                return Err(Fault::at("username", "differs from the URL's"));
            }
            (key, url) => key.map(Into::into).or(url),
        };
        if descriptor.needs_password && settings.password.is_none() && callback.is_none() {
            self.take_username_as_password(&mut settings)?;
        }
        settings.tls = match &self.keys.tls {
            Some(table) => Some(table.read(folder, &mut files)?),
            None => (addresses.tls == Some(true)).then(Tls::default),
        };
        files.refresh(&mut settings, callback);
        Ok((settings, policy))
    }

    /// The keys that the backend reads with [`Settings::options`].
    fn backends_keys(&self, descriptor: &Descriptor) -> Table {
        let mut options = self.options.clone();
        if descriptor.open_protocol.is_some() {
            options.retain(|key, _| !PROTOCOL_KEYS.contains(&key.as_str()));
        }
        options
    }

    fn check_options(&self, descriptor: &Descriptor) -> Result<(), Fault> {
        let Some(check) = descriptor.check_options else { return Ok(()) };
        let mut options = self.backends_keys(descriptor);
        // Whether the backend has such a key does not depend on the password, which is read later.
        options
            .extend(self.other_passwords.iter().map(|keys| (keys.name.clone(), Value::Text(String::new()))));
        let mut settings = Settings::default();
        settings.set_options(options);
        Ok(check(&settings)?)
    }

    fn addresses(&self, descriptor: &Descriptor, port_by_options: Option<u16>) -> Result<Addresses, Fault> {
        let default_port = port_by_options.or(descriptor.default_port);
        let entries = self.keys.endpoints.iter().flat_map(EndpointList::entries);
        let addresses = endpoints::read(entries, descriptor, default_port)
            .map_err(|(place, cause)| Fault::at(format_args!("endpoints[{place}]"), cause))?;
        if let Some(port) = default_port.filter(|_| addresses.endpoints.is_empty()) {
            let cause = format_args!("is missing or empty; list the servers, such as [\"127.0.0.1:{port}\"]");
            return Err(Fault::at("endpoints", cause));
        }
        Ok(addresses)
    }

    /// For a store without a password. A username is then a mistake, unless its URL may have meant it as the password.
    fn take_username_as_password(&self, settings: &mut Settings) -> Result<(), Fault> {
        let Some(username) = settings.username.take() else { return Ok(()) };
        let login = self.lone_login.clone().filter(|login| login.expose().trim() == username);
        settings.password =
            Some(login.ok_or_else(|| Fault::at("password", "is missing, and a username needs one"))?);
        Ok(())
    }
}

/// Takes the keys such as `sentinel_password_file` out of a store's table.
fn take_other_passwords(table: &mut Table) -> Result<Vec<PasswordKeys>, Fault> {
    let indirect = |key: &String| {
        password_given_by(key).filter(|name| name != key && shown_name(name) == *name).map(String::from)
    };
    let names: BTreeSet<_> = table.keys().filter_map(indirect).collect();
    names.iter().map(|name| PasswordKeys::take(table, name)).collect()
}

impl CommonKeys {
    fn policy(&self) -> Result<StorePolicy, Fault> {
        let mut policy = StorePolicy::default();
        if let Some(Span(ttl)) = self.ttl {
            policy.ttl = check_ttl(ttl).map_err(|cause| Fault::at("ttl", cause))?;
        }
        if let Some(Span(timeout)) = self.request_timeout {
            policy.request_timeout = up_to_a_day("request_timeout", timeout, Duration::from_millis(1))?;
        }
        if let Some(Span(interval)) = self.retry_interval {
            policy.retry_interval = up_to_a_day("retry_interval", interval, Duration::ZERO)?;
        }
        policy.retry_attempts = self.retry_attempts.unwrap_or(policy.retry_attempts);
        policy.breaker_threshold = self.breaker_threshold.unwrap_or(policy.breaker_threshold);
        policy.max_waiters = self.max_waiters;
        policy.warn_after_wait = self.warn_after_wait.map(|span| span.0);
        policy.warn_after_hold = self.warn_after_hold.map(|span| span.0);
        policy.after_data_loss = self.after_data_loss.unwrap_or_default();
        policy.generation = self.generation.unwrap_or(0);
        if policy.generation > MAX_GENERATION {
            return Err(Fault::at("generation", format_args!("is from 0 to {MAX_GENERATION}")));
        }
        Ok(policy)
    }
}

fn up_to_a_day(key: &str, duration: Duration, least: Duration) -> Result<Duration, Fault> {
    if duration < least || duration > DAY {
        return Err(Fault::at(key, format_args!("is from {least:?} to 1 day")));
    }
    Ok(duration)
}
