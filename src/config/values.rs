//! The kinds of value in a config.

use std::time::Duration;

use serde::Deserialize;

use crate::backend::Secret;

/// One of a few fixed words, in any letter case.
#[derive(Clone, Debug, Default, Deserialize)]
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
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Span(pub(super) Duration);

impl TryFrom<String> for Span {
    type Error = String;

    /// Letter case is kept, since `1M` is a month to the parser and would be a minute to some.
    fn try_from(text: String) -> Result<Self, String> {
        let hint = |cause| format!("{text:?} is not a duration such as \"30s\" or \"500ms\" ({cause})");
        if text.trim_end().ends_with('M') {
            return Err(hint("write m for minutes".into()));
        }
        parse_duration(text.trim()).map(Self).map_err(|cause| hint(cause.to_string()))
    }
}

/// Reads a duration such as `1m 30s`. It adds the terms up itself, since the parser's own sum can panic.
pub fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let (mut sum, mut rest) = (Duration::ZERO, text);
    loop {
        let unit = rest.find(char::is_alphabetic).unwrap_or(rest.len());
        let next = rest[unit..].find(|c: char| c.is_ascii_digit()).map_or(rest.len(), |digit| unit + digit);
        // A bare 0 is a duration, but no term of one.
        let term = if rest == "0" && rest != text { "00" } else { &rest[..next] };
        sum = sum
            .checked_add(humantime::parse_duration(term)?)
            .ok_or(humantime::DurationError::NumberOverflow)?;
        rest = &rest[next..];
        if rest.is_empty() {
            return Ok(sum);
        }
    }
}

/// Endpoints, as a list or as one comma-separated text. A URL may hold a password.
#[derive(Clone, Debug, Deserialize)]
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
