//! Counts how calls ended.

use std::collections::BTreeMap;
use std::fmt;

use leasehold::ErrorKind;

/// Failed calls, by kind.
#[derive(Default)]
pub struct Failures(BTreeMap<&'static str, usize>);

impl Failures {
    pub fn of(&self, kind: ErrorKind) -> usize {
        self.0.get(kind.as_str()).copied().unwrap_or(0)
    }
}

impl FromIterator<ErrorKind> for Failures {
    fn from_iter<I: IntoIterator<Item = ErrorKind>>(kinds: I) -> Self {
        let mut counts = BTreeMap::new();
        kinds.into_iter().for_each(|kind| *counts.entry(kind.as_str()).or_default() += 1);
        Self(counts)
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        if counts.is_empty() { f.write_str("none") } else { f.write_str(&counts.join(", ")) }
    }
}
