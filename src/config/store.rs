//! One store's table, and the settings that it stands for.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::path::Path;
use std::time::Duration;

use leasehold_core::StorePolicy;
use serde::Deserialize;

use super::credentials::{Callback, Content, SecretFiles, TlsTable};
use super::endpoints;
use super::fault::Fault;
use super::values::{EndpointList, Span, Word};
use crate::MAX_GENERATION;
use crate::backend::{Secret, Settings, Tls, Value};
use crate::backends::{self, BuiltIn, Dialect};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_NAMESPACE_BYTES: usize = 64;

/// Keys that a built-in backend is given apart from its own. An outside backend may have keys of these names.
const PROTOCOL_KEYS: [&str; 2] = ["protocol", "key"];

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct StoreTable {
    #[serde(default)]
    backend: Word,
    endpoints: Option<EndpointList>,
    namespace: Option<String>,
    ttl: Option<Span>,
    generation: Option<u8>,
    request_timeout: Option<Span>,
    retry_attempts: Option<u32>,
    retry_interval: Option<Span>,
    breaker_threshold: Option<u32>,
    max_waiters: Option<usize>,
    warn_after_wait: Option<Span>,
    warn_after_hold: Option<Span>,
    username: Option<String>,
    password: Option<Secret>,
    password_env: Option<Secret>,
    password_file: Option<String>,
    tls: Option<TlsTable>,
    /// The backend's own keys.
    #[serde(flatten)]
    options: BTreeMap<String, Value>,
    #[serde(skip)]
    pub(super) scratch: Option<String>,
}

pub(crate) fn check_ttl(ttl: Duration) -> Result<Duration, String> {
    let allowed = (Duration::from_secs(1)..=DAY).contains(&ttl);
    allowed
        .then_some(ttl)
        .ok_or_else(|| format!("a TTL is from 1s to 1 day, not {}", humantime::format_duration(ttl)))
}

/// A namespace that ends in an id, and starts with as much of the given one as fits.
pub(crate) fn namespace_beside(namespace: &str, id: &str) -> String {
    let room = MAX_NAMESPACE_BYTES.saturating_sub(id.len() + 1);
    let kept = namespace.char_indices().take_while(|(at, letter)| at + letter.len_utf8() <= room);
    format!("{}-{id}", kept.map(|(_, letter)| letter).collect::<String>())
}

impl StoreTable {
    pub(crate) fn backend(&self) -> &str {
        self.backend.as_str()
    }

    pub(super) fn namespace(&self) -> &str {
        self.namespace.as_deref().map_or("leasehold", str::trim)
    }

    pub(super) fn isolated(&self, namespace: &str, ttl: Option<Duration>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ttl: ttl.map(Span).or(self.ttl),
            max_waiters: None,
            ..self.clone()
        }
    }

    pub(crate) fn resolve(
        &self,
        dialect: Dialect,
        folder: &Path,
        callback: Option<Callback>,
    ) -> Result<(Settings, StorePolicy), Fault> {
        let policy = self.policy()?;
        let mut settings = Settings::default();
        (settings.ttl, settings.request_timeout) = (policy.ttl, policy.request_timeout);
        settings.namespace = self.namespace().into();
        if !(1..=MAX_NAMESPACE_BYTES).contains(&settings.namespace.len()) {
            return Err(Fault::at("namespace", format_args!("is 1 to {MAX_NAMESPACE_BYTES} bytes long")));
        }

        settings.scratch = self.scratch.clone();
        let mut options = self.options.clone();
        options.retain(|key, value| *value != Value::Unset && !self.is_protocol_key(key));
        settings.set_options(options);

        let dialect = if self.is_sentinel() { Dialect { port: Some(26379), ..dialect } } else { dialect };
        // A backend's name is its scheme, unless it has said otherwise.
        let own_scheme =
            Some(format!("{}://", self.backend())).filter(|_| dialect.uses_tls(self.backend()).is_none());
        let entries = self.endpoints.iter().flat_map(EndpointList::entries);
        let entries =
            entries.map(|entry| own_scheme.as_ref().and_then(|own| entry.strip_prefix(own)).unwrap_or(entry));
        let addresses = endpoints::read(entries, &dialect)
            .map_err(|(place, cause)| Fault::at(format_args!("endpoints[{place}]"), cause))?;
        if let Some(port) = dialect.port.filter(|_| addresses.endpoints.is_empty()) {
            let cause = format_args!("is missing or empty; list the servers, such as [\"127.0.0.1:{port}\"]");
            return Err(Fault::at("endpoints", cause));
        }
        (settings.endpoints, settings.path) = (addresses.endpoints, addresses.path);

        let mut files = SecretFiles::default();
        settings.password = self.read_password(addresses.password, folder, &mut files)?;
        settings.username = match (self.username.as_deref().map(str::trim), addresses.username) {
            (Some(key), Some(url)) if key != url => {
                return Err(Fault::at("username", "differs from the URL's"));
            }
            (key, url) => key.map(Into::into).or(url),
        };
        if settings.username.is_some()
            && settings.password.is_none()
            && callback.is_none()
            && dialect.needs_password
        {
            return Err(Fault::at("password", "is missing, and a username needs one"));
        }
        settings.tls = match &self.tls {
            Some(table) => Some(table.read(folder, &mut files)?),
            None => (addresses.tls == Some(true)).then(Tls::default),
        };
        files.refresh(&mut settings, callback);
        Ok((settings, policy))
    }

    fn policy(&self) -> Result<StorePolicy, Fault> {
        let mut policy = StorePolicy::default();
        let within = |key: &str, span: Option<Span>, least: Duration, default: Duration| match span {
            Some(Span(span)) if span < least || span > DAY => {
                Err(Fault::at(key, format_args!("is from {least:?} to 1 day")))
            }
            span => Ok(span.map_or(default, |span| span.0)),
        };
        policy.ttl =
            check_ttl(self.ttl.map_or(policy.ttl, |span| span.0)).map_err(|cause| Fault::at("ttl", cause))?;
        policy.request_timeout = within(
            "request_timeout",
            self.request_timeout,
            Duration::from_millis(1),
            policy.request_timeout,
        )?;
        policy.retry_interval =
            within("retry_interval", self.retry_interval, Duration::ZERO, policy.retry_interval)?;
        policy.retry_attempts = self.retry_attempts.unwrap_or(policy.retry_attempts);
        policy.breaker_threshold = self.breaker_threshold.unwrap_or(policy.breaker_threshold);
        policy.max_waiters = self.max_waiters;
        policy.warn_after_wait = self.warn_after_wait.map(|span| span.0);
        policy.warn_after_hold = self.warn_after_hold.map(|span| span.0);
        policy.generation = self.generation.unwrap_or(0);
        if policy.generation > MAX_GENERATION {
            return Err(Fault::at("generation", format_args!("is from 0 to {MAX_GENERATION}")));
        }
        Ok(policy)
    }

    /// The one password among the three keys and the endpoints' URL.
    fn read_password(
        &self,
        in_url: Option<String>,
        folder: &Path,
        files: &mut SecretFiles,
    ) -> Result<Option<Secret>, Fault> {
        let (key, password): (_, Secret) =
            match (in_url, &self.password, &self.password_env, &self.password_file) {
                (None, None, None, None) => return Ok(None),
                (Some(password), None, None, None) => ("endpoints", password.into()),
                (None, Some(password), None, None) => ("password", password.clone()),
                // The variable's name is not shown: a password is easily put there by mistake.
                (None, None, Some(variable), None) => match env::var(variable.expose().trim()) {
                    Ok(password) => ("password_env", password.into()),
                    Err(VarError::NotPresent) => {
                        return Err(Fault::at("password_env", "the variable that it names is not set"));
                    }
                    Err(VarError::NotUnicode(_)) => {
                        return Err(Fault::at("password_env", "the variable is not UTF-8"));
                    }
                },
                (None, None, None, Some(file)) => {
                    return files.read(Content::Password, folder, file).map(Some);
                }
                _ => {
                    let cause =
                        "give only one of password, password_env, password_file and a password in a URL";
                    return Err(Fault::at("password", cause));
                }
            };
        if password.expose().is_empty() {
            return Err(Fault::at(key, "the password is empty"));
        }
        Ok(Some(password))
    }

    fn is_protocol_key(&self, key: &str) -> bool {
        PROTOCOL_KEYS.contains(&key) && backends::find(self.backend()).is_some()
    }

    /// The other library whose locks it holds, and the template of that library's keys.
    pub(crate) fn protocol(&self) -> Result<Option<(String, String)>, Fault> {
        let [protocol, key] = PROTOCOL_KEYS.map(|key| {
            let value = self.options.get(key).filter(|_| self.is_protocol_key(key)).unwrap_or(&Value::Unset);
            value.read::<Option<String>>().map_err(|_| Fault::at(key, "expected text in quotes"))
        });
        match (protocol?, key?) {
            (None, None) => Ok(None),
            (None, Some(_)) => {
                Err(Fault::at("key", "is the key of another library's locks, and needs `protocol`"))
            }
            (Some(protocol), key) => {
                Ok(Some((protocol.trim().to_lowercase(), key.unwrap_or_else(|| "{name}".into()))))
            }
        }
    }

    fn is_sentinel(&self) -> bool {
        let mode = self.options.get("mode").and_then(Value::text).map(Word::from);
        self.backend() == "redis" && mode.is_some_and(|mode| mode.as_str() == "sentinel")
    }

    /// Refuses a key that the store's backend does not have. An outside backend's are known once it is made.
    pub(super) fn check_keys(&self) -> Result<(), Fault> {
        let own = backends::find(self.backend());
        if own.is_none() && !self.backend().is_empty() {
            return Ok(());
        }
        for (key, value) in self.options.iter().filter(|(key, _)| !self.is_protocol_key(key)) {
            let has_it = |backend: &&BuiltIn| backend.keys.contains(&key.as_str());
            let cause = match (own, backends::BUILT_IN.iter().find(has_it)) {
                (_, None) => "is an unknown key".into(),
                (Some(own), Some(other)) if !has_it(&own) && *value != Value::Unset => {
                    format!("is a key of {} stores, and this one is {:?}", other.title, own.name)
                }
                _ => continue,
            };
            return Err(Fault::at(key, cause));
        }
        own.map(drop).ok_or_else(|| Fault::at("backend", "is missing; give it, or a `url`"))
    }
}
