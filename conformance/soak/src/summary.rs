//! The figures of a soak, and whether it passed.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display};
use std::time::Duration;

use leasehold::ErrorKind;
use leasehold_testbed::Error;

use crate::Soak;
use crate::check::{Kind, Verdict, Violation, check};
use crate::history::{Entry, Event, History};

const VIOLATIONS_SHOWN: usize = 3;

/// What came of a [`Soak`]. Its text ends in a row for the table in `docs/soak.md`.
#[derive(Debug)]
pub struct Summary {
    soak: Soak,
    version: String,
    history: History,
    verdict: Verdict,
    /// Why the testbed could not go on.
    trouble: Option<Error>,
}

impl Summary {
    pub(crate) fn new(soak: Soak, version: String, history: History, trouble: Option<Error>) -> Self {
        let verdict = check(&history, &[ErrorKind::Unavailable, ErrorKind::Lost]);
        Self { soak, version, history, verdict, trouble }
    }

    /// Whether it ran to its end, with no violation that the target rules out.
    pub fn passed(&self) -> bool {
        self.trouble.is_none() && self.failures().next().is_none()
    }

    /// All that happened.
    pub fn history(&self) -> &History {
        &self.history
    }

    fn failures(&self) -> impl Iterator<Item = &Violation> {
        self.verdict.violations.iter().filter(|violation| !self.soak.target.tolerates(violation.kind))
    }

    fn tally<'a, K: Ord>(&'a self, key: impl Fn(&'a Entry) -> Option<K>) -> Tally<K> {
        self.history.entries().iter().filter_map(key).collect()
    }

    /// Stale writes that the resource refused: all of them, and those from a party to a double grant.
    fn fenced(&self) -> (usize, usize) {
        let doubles = self.verdict.violations.iter().filter(|violation| violation.kind == Kind::DoubleGrant);
        let parties: HashSet<_> = doubles.flat_map(|violation| violation.guards.iter().copied()).collect();
        let refused = self.tally(|entry| match entry.event {
            // A refused read ends the update that it began.
            Event::Wrote { guard, accepted: false, .. } | Event::Read { guard, value: None, .. } => {
                Some(parties.contains(&(entry.client, guard)))
            }
            _ => None,
        });
        (refused.total(), refused.0.get(&true).copied().unwrap_or(0))
    }

    /// From the kill of an exclusive holder to the grant to a waiter, where no other fault interfered. Sorted.
    fn recoveries(&self) -> Vec<Duration> {
        let rounds = self.history.entries().split(|entry| matches!(entry.event, Event::Healed { .. }));
        let lone_kills = rounds.filter_map(|round| {
            let faults = round.iter().filter(|entry| matches!(entry.event, Event::Struck { .. }));
            round.iter().find(|entry| matches!(entry.event, Event::Killed)).filter(|_| faults.count() == 1)
        });
        let spans = &self.verdict.spans;
        let recoveries = lone_kills.filter_map(|kill| {
            let dead = spans.iter().filter(|span| span.killed == Some(kill.at) && span.limit == 1);
            let heirs = dead.filter_map(|dead| {
                let heir =
                    spans.iter().find(|span| span.from > dead.from && span.lock.name == dead.lock.name)?;
                (heir.asked < kill.at).then(|| heir.from - kill.at)
            });
            heirs.max()
        });
        let mut recoveries: Vec<_> = recoveries.collect();
        recoveries.sort();
        recoveries
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = self.tally(|entry| match &entry.event {
            Event::Struck { fault, .. } => Some(fault),
            _ => None,
        });
        let grants = self.tally(|entry| match &entry.event {
            Event::Granted { locks, .. } if locks.len() > 1 => Some("multi-lock"),
            Event::Granted { limit: 1, .. } => Some("exclusive"),
            Event::Granted { limit: u32::MAX, .. } => Some("shared"),
            Event::Granted { .. } => Some("permit"),
            _ => None,
        });
        let losses = self.tally(|entry| match &entry.event {
            Event::Ended { loss, .. } => loss.as_ref(),
            _ => None,
        });
        let updates =
            self.tally(|entry| matches!(entry.event, Event::Wrote { accepted: true, .. }).then_some(()));
        let violations: Tally<_> = self.verdict.violations.iter().map(|violation| violation.kind).collect();
        let (fenced, fenced_doubles) = self.fenced();
        let recoveries = self.recoveries();
        let recovery = match (recoveries.get(recoveries.len() / 2), recoveries.last()) {
            (Some(median), Some(worst)) => {
                format!("{:.2} s, {:.2} s ({})", median.as_secs_f64(), worst.as_secs_f64(), recoveries.len())
            }
            _ => "not measured".into(),
        };

        // With nothing worse to show, one tolerated violation serves as an example.
        let example = self.verdict.violations.iter().take(usize::from(self.passed()));
        for violation in self.failures().take(VIOLATIONS_SHOWN).chain(example) {
            writeln!(f, "\n{}", violation.evidence(&self.history))?;
        }
        let ttl = self.soak.target.ttl();
        writeln!(f, "\nservers       {}, TTL {ttl:?}\nfaults        {faults}", self.version)?;
        writeln!(f, "grants        {grants}\nlost guards   {losses}\nviolations    {violations}")?;
        writeln!(f, "updates       {} accepted", updates.total())?;
        writeln!(f, "stale writes  {fenced} refused by fencing, {fenced_doubles} of them in double grants")?;
        writeln!(f, "dead holder   {recovery}: median, worst (kills)\n")?;
        if let Some(trouble) = &self.trouble {
            writeln!(f, "The testbed could not go on: {trouble}")?;
        }
        write!(f, "{}: {}", if self.passed() { "passed" } else { "FAILED" }, self.soak)
    }
}

/// Counts by kind.
struct Tally<K>(BTreeMap<K, usize>);

impl<K> Tally<K> {
    fn total(&self) -> usize {
        self.0.values().sum()
    }
}

impl<K: Ord> FromIterator<K> for Tally<K> {
    fn from_iter<I: IntoIterator<Item = K>>(kinds: I) -> Self {
        let mut counts = BTreeMap::new();
        kinds.into_iter().for_each(|kind| *counts.entry(kind).or_default() += 1);
        Self(counts)
    }
}

impl<K: Display> Display for Tally<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds: Vec<_> = self.0.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
        if kinds.is_empty() { f.write_str("0") } else { write!(f, "{} ({})", self.total(), kinds.join(", ")) }
    }
}
