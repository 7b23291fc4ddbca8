//! The kinds of value in a config.

use std::time::Duration;

use leasehold_duration::{DurationError, parse_duration};
use serde::Deserialize;

use crate::backend::{Secret, Value};

/// One of a few fixed words, in any letter case.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub(super) struct Word(String);

impl Word {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Word {
    fn from(text: String) -> Self {
        Self(text.trim().to_lowercase())
    }
}

/// A duration with a unit, such as `30s` or `1m 30s`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Span(pub(super) Duration);

impl TryFrom<Value> for Span {
    type Error = DurationError;

    fn try_from(value: Value) -> Result<Self, DurationError> {
        parse_duration(&value.word()).map(Self)
    }
}

/// Endpoints, as a list or as one comma-separated text. A URL may hold a password.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a list of endpoints, such as [\"127.0.0.1:6379\"]")]
pub(super) enum EndpointList {
    One(Secret),
    Many(Vec<Secret>),
}

impl EndpointList {
    pub(super) fn entries(&self) -> impl Iterator<Item = &str> {
        let entries = match self {
            Self::One(entry) => std::slice::from_ref(entry),
            Self::Many(entries) => entries,
        };
        entries.iter().map(Secret::expose)
    }
}
