//! Judges a history. It knows nothing of the store or of the faults' meaning.

mod exclusion;
mod first_use;
mod progress;
mod spans;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use leasehold::ErrorKind;

pub(crate) use self::progress::{PROGRESS_LIMIT, laggards};
pub use self::spans::Span;
use crate::history::{ClientId, Entry, Event, History, Time};

/// How far before a violation its evidence reaches back, for the faults that led to it.
const LEAD_UP: Duration = Duration::from_secs(10);
const EVIDENCE_LINES: usize = 60;

/// A promise that can be broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// More guards were valid at once than one of them tolerates.
    DoubleGrant,
    /// A killed holder's lock was granted again within what was left of its `valid_for()`.
    EarlyTakeover,
    /// A token was not above that of an earlier grant, and one of the two was exclusive.
    FallingToken,
    /// The resource accepted a write that ignored an earlier one.
    LostUpdate,
    /// A job or a name made no progress after a heal.
    Stall,
    /// The store kept something after all work was over.
    Residue,
    /// A client panicked, hung, or got an error that no fault explains.
    ClientFailure,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DoubleGrant => "double grant",
            Self::EarlyTakeover => "early takeover",
            Self::FallingToken => "falling token",
            Self::LostUpdate => "lost update",
            Self::Stall => "stall",
            Self::Residue => "residue",
            Self::ClientFailure => "client failure",
        })
    }
}

/// A broken promise.
#[derive(Debug)]
pub struct Violation {
    /// Which.
    pub kind: Kind,
    /// How, in a sentence.
    pub what: String,
    pub(crate) at: Time,
    /// The guards that show it. With none, the failures around it are shown.
    pub(crate) guards: Vec<(ClientId, u64)>,
}

impl Violation {
    /// The violation, and the part of the history that shows it.
    pub fn evidence(&self, history: &History) -> String {
        let near = |entry: &Entry| self.at - entry.at < LEAD_UP && entry.at <= self.at;
        let shown = history.entries().iter().filter(|entry| match entry.event {
            Event::Granted { guard, .. }
            | Event::Held { guard, .. }
            | Event::Ended { guard, .. }
            | Event::Read { guard, .. }
            | Event::Wrote { guard, .. } => self.guards.contains(&(entry.client, guard)),
            Event::Failed { .. } => self.guards.is_empty() && near(entry),
            _ => near(entry),
        });
        let shown: Vec<_> = shown.collect();
        let sample = |index: usize| match shown.get(index)?.event {
            Event::Held { guard, .. } => Some((shown[index].client, guard)),
            _ => None,
        };
        // Of a run of samples, the last says it all.
        let telling = (0..shown.len()).filter(|&index| {
            let mut run = (index + 1..).map_while(sample);
            sample(index).is_none_or(|own| !run.any(|later| later == own))
        });
        let lines: Vec<_> = telling.map(|index| history.line(shown[index])).collect();
        let lines = lines[lines.len().saturating_sub(EVIDENCE_LINES)..].join("\n");
        format!("{}: {}\n{lines}", self.kind, self.what)
    }
}

/// What a history shows.
#[derive(Debug)]
pub struct Verdict {
    /// Every broken promise, in order of time.
    pub violations: Vec<Violation>,
    /// What would be violations, but came of a client's first use of a store that had just been emptied.
    pub first_uses: Vec<Violation>,
    /// Each lock of each guard that was seen to be valid, in order of grant.
    pub spans: Vec<Span>,
}

/// Finds every violation in a history. Clients may fail with the kinds of error in `excused`.
pub fn check(history: &History, excused: &[ErrorKind]) -> Verdict {
    let spans = spans::of(history);
    let (first_uses, mut violations): (Vec<_>, Vec<_>) =
        exclusion::check(&spans).into_iter().partition(|violation| first_use::explains(history, violation));
    violations.extend(lost_updates(history));
    violations.extend(progress::check(history));
    violations.extend(history.entries().iter().filter_map(|entry| {
        let kind = match &entry.event {
            Event::Failed { kind, .. } if excused.iter().any(|excuse| excuse.as_str() == kind) => {
                return None;
            }
            Event::Failed { .. } | Event::Crashed { .. } => Kind::ClientFailure,
            Event::Left { keys } if !keys.is_empty() => Kind::Residue,
            _ => return None,
        };
        Some(Violation { kind, what: history.line(entry).trim().into(), at: entry.at, guards: Vec::new() })
    }));
    violations.sort_by_key(|violation| violation.at);
    Verdict { violations, first_uses, spans }
}

/// Each writer adds 1 to what it read, so the accepted writes of a name must count up from 1.
fn lost_updates(history: &History) -> Vec<Violation> {
    let mut latest = HashMap::new();
    let found = history.entries().iter().filter_map(|entry| {
        let Event::Wrote { guard, lock, value, accepted: true } = &entry.event else { return None };
        let writer = (entry.client, *guard);
        let (before, former) = latest.insert(&lock.name, (*value, writer)).unwrap_or((0, writer));
        (*value != before + 1).then(|| Violation {
            kind: Kind::LostUpdate,
            what: format!("{value} was written over {before} in {lock}"),
            at: entry.at,
            guards: vec![former, writer],
        })
    });
    found.collect()
}
