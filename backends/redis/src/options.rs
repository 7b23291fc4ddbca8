//! The settings that only Redis has.

use std::collections::HashSet;

use leasehold_core::backend::{Secret, Settings};
use leasehold_core::{Error, Result};
use serde::Deserialize;

/// How the servers are arranged, and so what the endpoints are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Topology {
    #[default]
    Standalone,
    Sentinel,
    Cluster,
    Redlock,
}

/// The keys of a store's table that only Redis has.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    pub(crate) mode: Topology,
    pub(crate) master_name: Option<String>,
    pub(crate) min_replicas: u32,
    pub(crate) sentinel_username: Option<String>,
    pub(crate) sentinel_password: Option<Secret>,
}

impl Options {
    /// Refuses settings that contradict each other or would have no effect.
    pub(crate) fn check(&self, settings: &Settings) -> Result<()> {
        let count = settings.endpoints.len();
        let names_master = self.master_name.as_ref().is_some_and(|name| !name.trim().is_empty());
        let has_sentinel_login = self.sentinel_username.is_some() || self.sentinel_password.is_some();
        let problem = match self.mode {
            _ if count == 0 => "endpoints: name at least one server",
            Topology::Sentinel if !names_master => {
                "master_name: mode = \"sentinel\" needs the primary's name"
            }
            Topology::Sentinel => return Ok(()),
            _ if self.master_name.is_some() => "master_name needs mode = \"sentinel\"",
            _ if has_sentinel_login => "sentinel_username and sentinel_password need mode = \"sentinel\"",
            Topology::Standalone if count > 1 => {
                "endpoints: a standalone Redis has one; for several, set mode to sentinel, cluster or redlock"
            }
            Topology::Redlock if count < 3 => "endpoints: Redlock needs at least 3 independent servers",
            Topology::Redlock if settings.endpoints.iter().collect::<HashSet<_>>().len() < count => {
                "endpoints: a Redlock server is listed twice, and would vote twice"
            }
            Topology::Redlock if self.min_replicas > 0 => {
                "min_replicas does not go with mode = \"redlock\", whose servers have no replicas"
            }
            _ => return Ok(()),
        };
        Err(Error::misconfigured(problem))
    }
}

/// The database that the endpoints' URL names.
pub(crate) fn database(settings: &Settings) -> Result<u16> {
    // The path is not quoted: in a mistyped URL it may be a part of the password.
    let parsed = settings.path.as_deref().map_or(Ok(0), str::parse);
    parsed.map_err(|_| Error::misconfigured("endpoints: the path of a Redis URL must be a database number"))
}

#[cfg(test)]
mod tests {
    use leasehold_core::backend::Endpoint;

    use super::*;

    fn problem(topology: Topology, ports: &[u16], change: fn(&mut Options, &mut Settings)) -> Option<String> {
        let (mut options, mut settings) =
            (Options { mode: topology, ..Default::default() }, Settings::default());
        settings.endpoints = ports.iter().map(|port| Endpoint::new("localhost", *port)).collect();
        change(&mut options, &mut settings);
        options.check(&settings).and_then(|()| database(&settings)).err().map(|error| error.to_string())
    }

    #[test]
    fn senseless_settings_are_refused_by_the_key_at_fault() {
        use Topology::*;
        let refused = [
            ("at least one", problem(Standalone, &[], |_, _| {})),
            ("set mode", problem(Standalone, &[1, 2], |_, _| {})),
            ("master_name", problem(Sentinel, &[1], |_, _| {})),
            ("master_name", problem(Cluster, &[1], |options, _| options.master_name = Some("m".into()))),
            ("sentinel_password", problem(Standalone, &[1], |it, _| it.sentinel_password = Some("p".into()))),
            ("database number", problem(Standalone, &[1], |_, settings| settings.path = Some("x".into()))),
            ("at least 3", problem(Redlock, &[1, 2], |_, _| {})),
            ("twice", problem(Redlock, &[1, 2, 1], |_, _| {})),
            ("min_replicas", problem(Redlock, &[1, 2, 3], |options, _| options.min_replicas = 1)),
        ];
        for (cause, problem) in refused {
            assert!(problem.as_ref().is_some_and(|problem| problem.contains(cause)), "{cause}: {problem:?}");
        }
        assert_eq!(problem(Redlock, &[1, 2, 3], |_, settings| settings.path = Some("2".into())), None);
    }
}
