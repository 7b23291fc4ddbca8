//! What the database keeps, where it is found, and how it comes to be there.

use std::time::Duration;

use leasehold_core::backend::{Settings, encode_name};
use leasehold_core::{Error, Result};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::Deserialize;

/// The SQL that makes the backend's tables and procedures, and `leasehold_assert_held`. It is one statement.
pub const LAYOUT: &str = concat!(
    include_str!("header.sql"),
    "DO $install$\nDECLARE\n    definitions constant text := $definitions$\n\n",
    include_str!("tables.sql"),
    include_str!("procedures.sql"),
    "\n$definitions$;\n",
    include_str!("install.sql"),
    "$install$;\n",
);

/// The version of the procedures in [`LAYOUT`]. A client works with any version.
const VERSION: u32 = 2;

/// Answers with a [`Site`].
pub(crate) const LOCATE: &str = include_str!("locate.sql");

/// A server, and the sets of tables in its database.
#[derive(Debug, Deserialize)]
pub(crate) struct Site {
    pub(crate) is_standby: bool,
    /// The id of the server's process that answered.
    pub(crate) process: i32,
    /// When the server was started, in microseconds. That tells it from any other.
    pub(crate) started: i64,
    pub(crate) next_transaction: i64,
    sets: Vec<Tables>,
}

/// One set of tables, with the procedures beside it.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Tables {
    pub(crate) schema: String,
    /// The object id of `leasehold_claims`, which changes when the table is made anew.
    pub(crate) table: i64,
    /// It was made for a `lock_schema`, beside another set.
    is_separate: bool,
    version: u32,
    /// This login may replace the procedures.
    pub(crate) may_update: bool,
}

impl Site {
    /// The set that a client with this `lock_schema` uses, if it has been made. `install.sql` chooses alike.
    pub(crate) fn tables(&self, lock_schema: Option<&str>) -> Result<Option<Tables>> {
        if let Some(lock_schema) = lock_schema {
            return Ok(self.sets.iter().find(|set| set.schema == lock_schema).cloned());
        }
        let shared: Vec<_> = self.sets.iter().filter(|set| !set.is_separate).collect();
        match shared[..] {
            [only] => Ok(Some(only.clone())),
            [] if self.sets.is_empty() => Ok(None),
            _ => {
                let schemas: Vec<_> = self.sets.iter().map(|set| escape_identifier(&set.schema)).collect();
                Err(Error::misconfigured(format_args!(
                    "the database has separate sets of tables, in the schemas {}, whose locks do not exclude each \
                     other; stop the clients and drop all sets but one, or name one as `lock_schema`",
                    schemas.join(" and ")
                )))
            }
        }
    }
}

impl Tables {
    pub(crate) fn is_outdated(&self) -> bool {
        self.version < VERSION
    }

    /// Puts the schema's name in place of `@schema@`, so that no statement depends on a session's `search_path`.
    pub(crate) fn qualify(&self, statement: &str) -> String {
        statement.replace("@schema@", &escape_identifier(&self.schema))
    }
}

/// [`LAYOUT`], with the settings that it depends on, whatever the session has. It waits `patience` for a lock.
///
/// If another client is running it, this only waits for that one, or a fleet's first uses would all take turns.
pub(crate) fn installation(lock_schema: Option<&str>, patience: Duration) -> String {
    format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
         SET LOCAL lock_timeout = {};
         SET LOCAL leasehold.lock_schema = {};
         DO $first$ BEGIN
             IF pg_try_advisory_xact_lock(1818583411, 1) THEN {LAYOUT}
             ELSE PERFORM pg_advisory_xact_lock_shared(1818583411, 1);
             END IF;
         END $first$",
        milliseconds(patience),
        escape_literal(lock_schema.unwrap_or_default()),
    )
}

/// The value of the `namespace` columns. An encoded name has no slash, so a scratch namespace is no other's.
pub(crate) fn namespace(settings: &Settings) -> String {
    let name = encode_name(&settings.namespace);
    match &settings.scratch {
        Some(id) => format!("{name}/{id}"),
        None => name.into_owned(),
    }
}

/// A time as the procedures take it, rounded up so that no lease is shorter than its TTL.
pub(crate) fn milliseconds(time: Duration) -> i32 {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_states_the_version_that_the_client_knows() {
        assert!(LAYOUT.contains(&format!("-- leasehold's procedures, version {VERSION}, in @schema@.")));
        assert!(LAYOUT.contains(&format!("version constant integer := {VERSION};")));
    }
}
