//! One store's table, and the settings that it stands for.

use std::path::Path;
use std::time::Duration;

use leasehold_core::StorePolicy;
use serde::Deserialize;

use super::Fault;
use super::credentials::TlsTable;
use super::endpoints::{self, Dialect};
use super::values::{EndpointList, Hidden, Span, Word};
use crate::MAX_GENERATION;
use crate::backend::{Settings, Tls};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_NAMESPACE_BYTES: usize = 64;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoreTable {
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
    pub(super) password: Option<Hidden>,
    pub(super) password_env: Option<Hidden>,
    pub(super) password_file: Option<String>,
    tls: Option<TlsTable>,
    mode: Option<Word>,
    master_name: Option<String>,
    min_replicas: Option<u32>,
    sentinel_username: Option<String>,
    sentinel_password: Option<Hidden>,
}

pub(crate) fn check_ttl(ttl: Duration) -> Result<Duration, String> {
    let allowed = (Duration::from_secs(1)..=DAY).contains(&ttl);
    allowed
        .then_some(ttl)
        .ok_or_else(|| format!("a TTL is from 1s to 1 day, not {}", humantime::format_duration(ttl)))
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

    pub(crate) fn resolve(&self, folder: &Path) -> Result<(Settings, StorePolicy), Fault> {
        self.check_redis_keys()?;
        let policy = self.policy()?;
        let mut settings = Settings::default();
        (settings.ttl, settings.request_timeout) = (policy.ttl, policy.request_timeout);
        settings.namespace = self.namespace().into();
        if !(1..=MAX_NAMESPACE_BYTES).contains(&settings.namespace.len()) {
            return Err(Fault::at("namespace", format_args!("is 1 to {MAX_NAMESPACE_BYTES} bytes long")));
        }

        let dialect = self.dialect();
        let addresses =
            endpoints::read(self.endpoints.as_ref().map_or(&[], EndpointList::entries), &dialect)?;
        if let Some(port) = dialect.port.filter(|_| addresses.endpoints.is_empty()) {
            let cause = format_args!("is missing or empty; list the servers, such as [\"127.0.0.1:{port}\"]");
            return Err(Fault::at("endpoints", cause));
        }
        (settings.endpoints, settings.path) = (addresses.endpoints, addresses.path);

        settings.password = self.read_password(addresses.password, folder)?;
        settings.username = match (self.username.as_deref().map(str::trim), addresses.username) {
            (Some(key), Some(url)) if key != url => {
                return Err(Fault::at("username", "differs from the URL's"));
            }
            (key, url) => key.map(Into::into).or(url),
        };
        if settings.username.is_some() && settings.password.is_none() {
            return Err(Fault::at("password", "is missing, and a username needs one"));
        }
        settings.tls = match &self.tls {
            Some(table) => Some(table.read(folder)?),
            None => (addresses.tls == Some(true)).then(Tls::default),
        };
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

    fn mode(&self) -> &str {
        self.mode.as_ref().map_or("standalone", Word::as_str)
    }

    fn dialect(&self) -> Dialect {
        let (port, plain, secure): (_, &[_], &[_]) = match self.backend() {
            "redis" => (
                if self.mode() == "sentinel" { 26379 } else { 6379 },
                &["redis", "valkey"],
                &["rediss", "valkeys"],
            ),
            "etcd" => (2379, &["http"], &["https"]),
            "zookeeper" => (2181, &["zk", "zookeeper", "tcp"], &["tcp+tls"]),
            // Any other scheme might mean TLS, and the backend would not learn of it.
            _ => return Dialect { port: None, plain: &["tcp", "http"], secure: &["tcp+tls", "https"] },
        };
        Dialect { port: Some(port), plain, secure }
    }

    fn check_redis_keys(&self) -> Result<(), Fault> {
        let keys = [
            ("mode", self.mode.is_some()),
            ("master_name", self.master_name.is_some()),
            ("min_replicas", self.min_replicas.is_some()),
            ("sentinel_username", self.sentinel_username.is_some()),
            ("sentinel_password", self.sentinel_password.is_some()),
        ];
        if let Some((key, _)) = keys.iter().find(|(_, set)| *set && self.backend() != "redis") {
            return Err(Fault::at(
                key,
                format_args!("is a key of Redis stores, and this one is {:?}", self.backend()),
            ));
        }
        match self.mode() {
            "standalone" | "sentinel" | "cluster" | "redlock" => Ok(()),
            other => Err(Fault::at(
                "mode",
                format_args!("is standalone, sentinel, cluster or redlock, not {other:?}"),
            )),
        }
    }

    #[cfg(feature = "redis")]
    pub(crate) fn redis_options(&self) -> leasehold_redis::RedisOptions {
        use leasehold_redis::{RedisOptions, Topology};
        use secrecy::ExposeSecret;

        let mut options = RedisOptions::default();
        options.topology = match self.mode() {
            "sentinel" => Topology::Sentinel,
            "cluster" => Topology::Cluster,
            "redlock" => Topology::Redlock,
            _ => Topology::Standalone,
        };
        options.master_name = self.master_name.as_deref().map(|name| name.trim().into());
        options.min_replicas = self.min_replicas.unwrap_or(0);
        options.sentinel_username = self.sentinel_username.as_deref().map(|name| name.trim().into());
        options.sentinel_password =
            self.sentinel_password.as_ref().map(|Hidden::Text(password)| password.expose_secret().into());
        options
    }
}
