//! `leasehold list`: holders, waiters, marks, schedules and pauses, as a table or as JSON.

use std::time::Duration;

use leasehold::{ClaimInfo, ErrorKind, Locks, Mark, Mode, Pause, ScheduleInfo, Token};
use serde::Serialize;

use crate::failure::Result;
use crate::output::{self, cell};

const HEADINGS: [&str; 9] = ["NAME", "STATE", "MODE", "TOKEN", "AGE", "STORE", "HOST", "PID", "LABEL"];

const SCHEDULE_HEADINGS: [&str; 6] = ["SCHEDULE", "CRON", "ZONE", "LAST SUCCESS", "NEXT TICK", "STORE"];

pub async fn list(locks: &Locks, prefix: &str, json: bool) -> Result<u8> {
    let mut listing = locks.list(prefix);
    let mut claims = Vec::new();
    while let Some(page) = listing.next_page().await? {
        claims.extend(page);
    }
    for stray in listing.strays() {
        output::say(format_args!("{stray:?} is in the namespace but is no claim, and may block a name"));
    }
    let marks = unless_denied("marks", locks.marks(prefix).await)?;
    let schedules = unless_denied("schedules", locks.schedules(prefix).await)?;
    let pauses = unless_denied("pauses", locks.pauses().await)?;
    let mut entries: Vec<_> = pauses.iter().map(Entry::from).collect();
    entries.extend(claims.iter().map(Entry::from));
    entries.extend(marks.iter().map(Entry::from));
    if json {
        entries.extend(schedules.iter().map(Entry::from));
    }
    // The sort is stable, so each name's claims stay in the order of their queue.
    entries.sort_by_key(|entry| entry.name);
    if json {
        output::print_json(&entries)?;
        return Ok(0);
    }
    output::print_table([HEADINGS.map(String::from)].into_iter().chain(entries.iter().map(Entry::row)))?;
    if !schedules.is_empty() {
        output::print("\n")?;
        let headings = SCHEDULE_HEADINGS.map(String::from);
        output::print_table([headings].into_iter().chain(schedules.iter().map(schedule_row)))?;
    }
    Ok(0)
}

/// A login may have the rights for claims alone.
fn unless_denied<T>(what: &str, listed: leasehold::Result<Vec<T>>) -> Result<Vec<T>> {
    match listed {
        Err(error) if error.kind() == ErrorKind::Denied => {
            output::say(format_args!("{what} are left out: {error}"));
            Ok(Vec::new())
        }
        listed => Ok(listed?),
    }
}

fn schedule_row(schedule: &ScheduleInfo) -> [String; SCHEDULE_HEADINGS.len()] {
    [
        cell(&schedule.name),
        cell(&schedule.cron),
        cell(&schedule.zone),
        schedule.last_success.map_or("-".into(), |tick| tick.to_string()),
        schedule.next_tick.to_string(),
        cell(&schedule.store),
    ]
}

/// Who made a claim, for use in a sentence.
pub fn claimant(claim: &ClaimInfo) -> String {
    let label = claim.label.as_deref().map(cell);
    if claim.foreign {
        return format!("another library's client ({})", label.unwrap_or_default());
    }
    let label = label.map(|label| format!("{label}, ")).unwrap_or_default();
    format!("process {} on {} ({label}token {})", claim.pid, cell(&claim.host), claim.token)
}

#[derive(Default, Serialize)]
struct Entry<'a> {
    name: &'a str,
    state: &'a str,
    granted: bool,
    mode: &'a str,
    permits: Option<u32>,
    token: Option<Token>,
    age_ms: Option<u64>,
    held_ms: Option<u64>,
    due_in_ms: Option<u64>,
    store: &'a str,
    host: Option<&'a str>,
    pid: Option<u32>,
    label: Option<&'a str>,
    cron: Option<&'a str>,
    zone: Option<&'a str>,
    last_success: Option<String>,
    next_tick: Option<String>,
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl<'a> From<&'a ClaimInfo> for Entry<'a> {
    fn from(claim: &'a ClaimInfo) -> Self {
        let (mode, permits) = match claim.mode {
            Mode::Shared => ("shared", None),
            Mode::Permits(count) => ("permits", Some(count)),
            _ => ("exclusive", None),
        };
        let own = Some(claim).filter(|claim| !claim.foreign);
        Self {
            name: &claim.name,
            state: own.map_or("foreign", |claim| if claim.granted { "held" } else { "waiting" }),
            granted: claim.granted,
            mode,
            permits,
            token: own.map(|claim| claim.token),
            held_ms: claim.held_for().map(millis),
            age_ms: own.map(|claim| millis(claim.age())),
            store: &claim.store,
            host: own.map(|claim| &*claim.host),
            pid: own.map(|claim| claim.pid),
            label: claim.label.as_deref(),
            ..Self::default()
        }
    }
}

impl<'a> From<&'a Mark> for Entry<'a> {
    fn from(mark: &'a Mark) -> Self {
        Self {
            name: &mark.name,
            state: "mark",
            mode: "once",
            age_ms: Some(millis(mark.age)),
            due_in_ms: Some(millis(mark.left)),
            store: &mark.store,
            host: Some(&mark.host),
            pid: Some(mark.pid),
            label: mark.label.as_deref(),
            ..Self::default()
        }
    }
}

impl<'a> From<&'a ScheduleInfo> for Entry<'a> {
    fn from(schedule: &'a ScheduleInfo) -> Self {
        Self {
            name: &schedule.name,
            state: "schedule",
            mode: "exclusive",
            store: &schedule.store,
            cron: Some(&schedule.cron),
            zone: Some(&schedule.zone),
            last_success: schedule.last_success.map(|tick| tick.to_string()),
            next_tick: Some(schedule.next_tick.to_string()),
            ..Self::default()
        }
    }
}

/// A pause holds for every name in its store, so its own is empty.
impl<'a> From<&'a Pause> for Entry<'a> {
    fn from(pause: &'a Pause) -> Self {
        Self {
            state: "paused",
            mode: "pause",
            due_in_ms: Some(millis(pause.left)),
            store: &pause.store,
            label: Some(&pause.cause),
            ..Self::default()
        }
    }
}

impl Entry<'_> {
    fn row(&self) -> [String; HEADINGS.len()] {
        let seconds =
            |millis: u64| output::span(Duration::from_secs(millis / 1000)).to_string().replace(' ', "");
        let mode = match (self.permits, self.due_in_ms) {
            (Some(count), _) => Mode::Permits(count).to_string(),
            (_, Some(left)) => format!("due-in({})", seconds(left)),
            _ => self.mode.into(),
        };
        [
            Some(cell(self.name)).filter(|name| !name.is_empty()),
            Some(self.state.into()),
            Some(mode),
            self.token.map(String::from),
            self.held_ms.or(self.age_ms).map(seconds),
            Some(cell(self.store)),
            self.host.map(cell),
            self.pid.map(|pid| pid.to_string()),
            self.label.map(cell),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".into()))
    }
}
