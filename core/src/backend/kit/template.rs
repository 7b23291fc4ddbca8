//! Where another library keeps the lock of a name.

use crate::{Error, Result};

/// A key or path with `{name}` in it, as a store with a `protocol` is configured with.
#[derive(Clone, Debug)]
pub struct KeyTemplate {
    prefix: String,
    suffix: String,
}

impl KeyTemplate {
    /// Fails as misconfigured unless `{name}` stands in it exactly once.
    pub fn new(template: &str) -> Result<Self> {
        let parts = template.split_once("{name}").filter(|(_, suffix)| !suffix.contains("{name}"));
        let (prefix, suffix) =
            parts.ok_or_else(|| Error::misconfigured("key: it must have {name} in it once"))?;
        Ok(Self { prefix: prefix.into(), suffix: suffix.into() })
    }

    /// What every key starts with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// A name's key. The name is not encoded, as the other library would not encode it.
    pub fn fill(&self, name: &str) -> String {
        format!("{}{name}{}", self.prefix, self.suffix)
    }

    /// The name that has this key, if any has.
    pub fn name_of<'a>(&self, key: &'a str) -> Option<&'a str> {
        key.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix).filter(|name| !name.is_empty())
    }
}
