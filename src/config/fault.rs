//! What is wrong in one table of a config.

use std::fmt;

use serde::de::DeserializeOwned;

use super::path::Table;
use crate::backend::{Value, shown_name};

/// A key and a cause. It displays as what follows the table's name in an error.
#[derive(Debug)]
pub(crate) struct Fault(String);

impl Fault {
    pub(crate) fn at(key: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self(format!(".{key}: {cause}"))
    }

    pub(super) fn cause(&self) -> &str {
        self.0.trim_start_matches(['.', ':', ' '])
    }
}

/// A backend's own refusal of its settings, which may start with a key.
impl From<crate::Error> for Fault {
    fn from(error: crate::Error) -> Self {
        match error.to_string().split_once(": ") {
            Some((key, cause)) if !key.contains(' ') => Self::at(key, cause),
            _ => Self(format!(": {error}")),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Reads a table as a `T`.
pub(super) fn read_table<T: DeserializeOwned>(table: &Value) -> Result<T, Fault> {
    table.read().map_err(|(key, cause)| match key.as_str() {
        "" => Fault(format!(": {cause}")),
        key => Fault::at(key, cause),
    })
}

/// Reads one key of a table as a `T`, if the table has it.
pub(super) fn read_key<T: DeserializeOwned>(table: &Table, key: &str) -> Result<Option<T>, Fault> {
    let value = table.get(key).unwrap_or(&Value::Unset);
    value.read().map_err(|(_, cause)| Fault::at(shown_name(key), cause))
}
