//! Finds the config, and makes clients of it.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use leasehold::{Config, Locks, LocksBuilder};

use crate::arguments::Source;
use crate::failure::{Failure, Result, status};

/// What the program adds to each client.
pub type Extend = Arc<dyn Fn(LocksBuilder) -> LocksBuilder + Send + Sync>;

pub struct Stores {
    pub config: Config,
    pub extend: Extend,
}

impl Stores {
    /// A flag beats a variable. A file and a URL that are given in the same way contradict each other.
    pub fn load(Source { config, url, section }: Source, extend: Extend) -> Result<Self> {
        let usage = |message| Err(Failure::new(status::USAGE, message));
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let (file, url) = match (config, url) {
            (Some(_), Some(_)) => return usage("give --config or --url, not both"),
            (None, None) => (variable("LEASEHOLD_CONFIG").map(Into::into), variable("LEASEHOLD_URL")),
            flags => flags,
        };
        let has_keys = || {
            env::vars_os().any(|(name, _)| name.to_string_lossy().to_uppercase().starts_with("LEASEHOLD__"))
        };
        let config = match (file, url.map(|url| url.into_string())) {
            (Some(_), Some(_)) => {
                return usage(
                    "LEASEHOLD_CONFIG and LEASEHOLD_URL are both set; unset one, or give --config or --url",
                );
            }
            (Some(file), None) => {
                let section =
                    section.or_else(|| Some(variable("LEASEHOLD_SECTION")?.to_string_lossy().into()));
                Config::from_section(file, &section.unwrap_or_default())
            }
            (None, _) if section.is_some() => {
                return usage("--section names a part of a file; give --config FILE");
            }
            (None, Some(Ok(url))) => Config::from_url(&url),
            (None, Some(Err(_))) => return usage("the URL is not UTF-8"),
            (None, None) if has_keys() => Config::from_env(),
            (None, None) => {
                return usage(
                    "no config: give --url URL or --config FILE, or set LEASEHOLD_URL or LEASEHOLD_CONFIG",
                );
            }
        };
        Ok(Self { config: config?, extend })
    }

    /// Adds to a denial what the login's rights have to cover, unless the store's error has said it.
    pub fn explain(&self, mut failure: Failure) -> Failure {
        if let Some(store) = &failure.denier
            && let Some((namespace, prefix)) = self.config.namespace(store).zip(self.config.key_prefix(store))
            && !(failure.message.contains(namespace) && failure.message.contains(&prefix))
        {
            failure.message += &format!("; the namespace is {}", describe_namespace(&self.config, store));
        }
        failure
    }

    pub fn client(&self) -> Result<Locks> {
        Ok((self.extend)(Locks::builder(self.config.clone())).build()?)
    }

    /// Call it while `name` is held: the claim shows which store serves the name. Most configs need no look at it.
    pub async fn refuse_memory(&self, locks: &Locks, name: &str) -> Result<()> {
        let is_memory = |store: &str| self.config.backend(store) == Some("memory");
        if self.config.stores().any(is_memory)
            && let Some(claim) = locks.inspect(name).await?.iter().find(|claim| is_memory(&claim.store))
        {
            let message = format!(
                "store {:?} has the memory backend, which excludes no other process; use a store with a server",
                claim.store
            );
            return Err(Failure::new(status::CONFIG, message));
        }
        Ok(())
    }

    pub async fn with_client<T>(&self, work: impl AsyncFnOnce(&Locks) -> Result<T>) -> Result<T> {
        let locks = self.client()?;
        let outcome = work(&locks).await;
        // Closing fails only over releases, and this client took no lock.
        let _ = locks.close_within(Duration::ZERO).await;
        outcome
    }
}

pub fn describe_namespace(config: &Config, store: &str) -> String {
    let namespace = config.namespace(store).unwrap_or_default();
    match config.key_prefix(store) {
        Some(prefix) if prefix != namespace => format!("{namespace:?}, which its keys spell {prefix}"),
        _ => format!("{namespace:?}"),
    }
}
