//! The figures of a soak, and whether it passed.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use leasehold::ErrorKind;
use leasehold_testbed::Error;

use crate::check::{Verdict, check};
use crate::history::{Entry, Event, History};

const VIOLATIONS_SHOWN: usize = 3;

/// What came of a [`Soak`](crate::Soak).
#[derive(Debug)]
pub struct Summary {
    /// The command that repeats the soak.
    command: String,
    ttl: Duration,
    version: String,
    history: History,
    verdict: Verdict,
    /// Why the testbed could not go on.
    trouble: Option<Error>,
}

impl Summary {
    pub(crate) fn new(
        command: String,
        ttl: Duration,
        version: String,
        history: History,
        trouble: Option<Error>,
    ) -> Self {
        let verdict = check(&history, &[ErrorKind::Unavailable, ErrorKind::Lost]);
        Self { command, ttl, version, history, verdict, trouble }
    }

    /// Whether it ran to its end, with no violation.
    pub fn passed(&self) -> bool {
        self.trouble.is_none() && self.verdict.violations.is_empty()
    }

    /// All that happened.
    pub fn history(&self) -> &History {
        &self.history
    }

    fn tally<'a, K: Ord>(&'a self, key: impl Fn(&'a Entry) -> Option<K>) -> Tally<K> {
        self.history.entries().iter().filter_map(key).collect()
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
        let first_uses: Tally<_> = self.verdict.first_uses.iter().map(|violation| violation.kind).collect();
        let fenced = self.tally(|entry| match entry.event {
            // A refused read ends the update that it began.
            Event::Wrote { accepted: false, .. } | Event::Read { value: None, .. } => Some(()),
            _ => None,
        });
        let recoveries = self.recoveries();
        let recovery = match (recoveries.get(recoveries.len() / 2), recoveries.last()) {
            (Some(median), Some(worst)) => {
                format!("{:.2} s, {:.2} s ({})", median.as_secs_f64(), worst.as_secs_f64(), recoveries.len())
            }
            _ => "not measured".into(),
        };

        for violation in self.verdict.violations.iter().take(VIOLATIONS_SHOWN) {
            writeln!(f, "\n{}", violation.evidence(&self.history))?;
        }
        let ttl = self.ttl;
        writeln!(f, "\nservers       {}, TTL {ttl:?}\nfaults        {faults}", self.version)?;
        writeln!(f, "grants        {grants}\nlost guards   {losses}\nviolations    {violations}")?;
        writeln!(f, "first uses    {first_uses}")?;
        writeln!(f, "updates       {} accepted", updates.total())?;
        writeln!(f, "stale writes  {} refused by fencing", fenced.total())?;
        writeln!(f, "dead holder   {recovery}: median, worst (kills)\n")?;
        if let Some(trouble) = &self.trouble {
            writeln!(f, "The testbed could not go on: {trouble}")?;
        }
        write!(f, "{}: {}", if self.passed() { "passed" } else { "FAILED" }, self.command)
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
