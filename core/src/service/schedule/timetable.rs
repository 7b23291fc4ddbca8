//! When a schedule's ticks are.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};

use crate::{Error, Result};

/// A schedule's mark holds its expression.
const LONGEST_EXPRESSION: usize = 512;

/// A time at which a schedule is due. It prints in RFC 3339, with the offset of the schedule's zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tick {
    at: Timestamp,
    offset: Offset,
}

impl Tick {
    /// When it is due, which is a whole second. It is the same on every replica and at every attempt.
    pub fn time(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.second())
    }

    /// In seconds since 1970.
    pub(super) fn second(self) -> u64 {
        self.at.as_second().try_into().unwrap_or(0)
    }

    fn of(time: &ZonedDateTime) -> Self {
        Self { at: time.timestamp(), offset: time.offset() }
    }
}

impl fmt::Display for Tick {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.offset == Offset::UTC {
            self.at.fmt(f)
        } else {
            self.at.display_with_offset(self.offset).fmt(f)
        }
    }
}

/// The whole seconds since 1970.
pub(super) fn second_of(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// A cron expression in a time zone. Times are in seconds since 1970.
#[derive(Debug)]
pub(super) struct Timetable {
    pub(super) expression: String,
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    /// Refuses a bad expression or zone, and an expression that never fires.
    pub(super) fn new(expression: &str, zone: &str) -> Result<Self> {
        if expression.len() > LONGEST_EXPRESSION {
            return Err(Error::invalid(format_args!(
                "a cron expression is at most {LONGEST_EXPRESSION} bytes"
            )));
        }
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        // By the parser's own rule, `30 2,14 * * *` would lose a run in spring and double one in autumn.
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(&expression).map_err(|cause| {
            Error::invalid(format_args!(
                "{expression:?} is no cron expression of five fields, or six with seconds first: {cause}"
            ))
        })?;
        // Hosts can lack zone files or disagree on them, and would then run one job at two times.
        let zone =
            TimeZoneDatabase::bundled().get(zone.trim()).ok().filter(|zone| !zone.is_unknown()).ok_or_else(
                || {
                    Error::invalid(format_args!(
                        "there is no time zone {zone:?}; name one such as \"Europe/Berlin\""
                    ))
                },
            )?;
        let timetable = Self { expression, cron, zone };
        timetable.first_after(second_of(SystemTime::now()))?;
        Ok(timetable)
    }

    pub(super) fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    fn in_zone(&self, second: u64) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(second.try_into().ok()?).ok()?.to_zoned_datetime(self.zone.clone()))
    }

    /// The tick at this time, which need not be one of the timetable's.
    pub(super) fn tick_at(&self, second: u64) -> Option<Tick> {
        self.in_zone(second).as_ref().map(Tick::of)
    }

    pub(super) fn first_after(&self, second: u64) -> Result<Tick> {
        let next = self.in_zone(second).and_then(|time| self.cron.find_next_occurrence(&time, false).ok());
        let never = || Error::invalid(format_args!("the cron expression {:?} never fires", self.expression));
        next.as_ref().map(Tick::of).ok_or_else(never)
    }

    /// The last tick that is after `settled` and not after `now`.
    pub(super) fn due(&self, settled: u64, now: u64) -> Option<Tick> {
        let last = self.cron.find_previous_occurrence(&self.in_zone(now)?, true).ok()?;
        Some(Tick::of(&last)).filter(|tick| tick.second() > settled)
    }
}
