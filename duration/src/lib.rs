//! How leasehold reads a duration. It is a crate of its own because the `locked` macro reads them at compile time.
//!
//! `humantime` knows the units. It also takes `5M` for five months and `1 5s` for 15 seconds, and its sum of terms can
//! panic, so it is given one checked term at a time.

use std::fmt;
use std::time::Duration;

const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Why a text is not a duration. It never quotes the text, which may be a misplaced password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DurationError(&'static str);

const MALFORMED: DurationError =
    DurationError("write a duration with a unit (ms, s, m, h, d or w), such as \"500ms\" or \"1m 30s\"");
const CAPITAL_M: DurationError = DurationError("M could be minutes or months; write m for minutes");
const CALENDAR: DurationError =
    DurationError("months and years differ in length; write days, such as \"28d\"");
const OUT_OF_ORDER: DurationError =
    DurationError("write each unit of a duration once, and the largest first, such as \"1m 30s\"");
const OUT_OF_RANGE: DurationError = DurationError("the duration is too large, or its fraction too fine");

impl fmt::Display for DurationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for DurationError {}

/// Reads a duration such as `500ms`, `1.5h` or `1m 30s`, and refuses one that a person could take for another.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let mut rest = text.trim();
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut sum = Duration::ZERO;
    let mut previous_unit = Duration::MAX;
    loop {
        let (number, after_number) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after_unit) = split_while(after_number.trim_start(), char::is_alphabetic);
        let unit_length = length_of(unit)?;
        if unit_length >= previous_unit {
            return Err(OUT_OF_ORDER);
        }
        sum = sum.checked_add(term(number, unit)?).ok_or(OUT_OF_RANGE)?;
        previous_unit = unit_length;
        rest = after_unit.trim_start();
        if rest.is_empty() {
            return Ok(sum);
        }
    }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

fn length_of(unit: &str) -> Result<Duration, DurationError> {
    if unit == "M" {
        return Err(CAPITAL_M);
    }
    let length = term("1", unit)?;
    if length > WEEK {
        return Err(CALENDAR);
    }
    Ok(length)
}

fn term(number: &str, unit: &str) -> Result<Duration, DurationError> {
    humantime::parse_duration(&format!("{number}{}", unit.to_ascii_lowercase())).map_err(
        |error| match error {
            humantime::DurationError::NumberOverflow => OUT_OF_RANGE,
            _ => MALFORMED,
        },
    )
}
