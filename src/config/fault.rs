//! What is wrong in one table of a config.

use std::fmt;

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
