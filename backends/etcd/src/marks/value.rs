//! A mark's value: `[shared <offset> ]<length> <term> <date> <details>`.
//!
//! Clients that know only layout 1 revoke a mark's lease when they clear or replace the mark. They cannot read a value
//! that starts with `shared`, and so leave its lease alone.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use etcd_client::KeyValue;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Value<'a> {
    /// Set if other marks may be on its lease: how long after the lease's grant the mark was made.
    pub offset: Option<Duration>,
    pub length: Duration,
    /// The Raft term of the lease's grant.
    pub term: u64,
    /// When the lease was granted, in seconds of Unix time, or 0 if the member did not tell.
    pub date: u64,
    pub details: &'a str,
}

impl<'a> Value<'a> {
    /// `None` for a foreign key.
    pub fn of(entry: &'a KeyValue) -> Option<Self> {
        Self::parse(entry.value_str().ok()?)
    }

    fn parse(text: &'a str) -> Option<Self> {
        let (offset, text) = match text.strip_prefix("shared ") {
            Some(rest) => {
                let (offset, rest) = rest.split_once(' ')?;
                (Some(Duration::from_millis(offset.parse().ok()?)), rest)
            }
            None => (None, text),
        };
        let mut fields = text.splitn(4, ' ');
        let length = Duration::from_millis(fields.next()?.parse().ok()?);
        let term = fields.next()?.parse().ok()?;
        let date = fields.next()?.parse().ok()?;
        Some(Self { offset, length, term, date, details: fields.next()? })
    }

    /// How much longer the mark lasts when its lease is this old.
    pub fn left(&self, age_of_lease: Duration) -> Duration {
        self.length.saturating_sub(age_of_lease.saturating_sub(self.offset.unwrap_or_default()))
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(offset) = self.offset {
            write!(f, "shared {} ", offset.as_millis())?;
        }
        write!(f, "{} {} {} {}", self.length.as_millis(), self.term, self.date, self.details)
    }
}

/// A date as a value holds it.
pub(super) fn unix_seconds(date: SystemTime) -> u64 {
    date.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_read_back_and_count_from_their_own_start() {
        for (text, left) in [("9000 2 1767225600 {a b}", 4), ("shared 3000 9000 2 1767225600 {a b}", 7)] {
            let value = Value::parse(text).unwrap();
            assert_eq!(value.to_string(), text);
            assert_eq!(value.left(Duration::ZERO), Duration::from_secs(9));
            assert_eq!(value.left(Duration::from_secs(5)), Duration::from_secs(left));
        }
    }
}
