//! After a heal, every job is granted a lock again, and so is every name.

use std::time::Duration;

use super::{Kind, Violation};
use crate::history::{Entry, Event, History};

/// Far above what a healthy client needs, so that only a hang exceeds it, even on a crowded machine.
pub(crate) const PROGRESS_LIMIT: Duration = Duration::from_secs(30);

/// The jobs and names that the heal lists and `later` shows no timely grant for.
pub(crate) fn laggards(heal: &Entry, later: &[Entry]) -> Vec<String> {
    let Event::Healed { jobs, names } = &heal.event else { return Vec::new() };
    let (mut jobs, mut names) = (jobs.clone(), names.clone());
    for entry in later.iter().filter(|entry| (heal.at..heal.at + PROGRESS_LIMIT).contains(&entry.at)) {
        if let Event::Granted { job, locks, .. } = &entry.event {
            jobs.retain(|waiting| *waiting != (entry.client, *job));
            names.retain(|name| locks.iter().all(|lock| lock.name != *name));
        }
        if jobs.is_empty() && names.is_empty() {
            break;
        }
    }
    jobs.iter().map(|(client, job)| format!("client {client} job {job}")).chain(names).collect()
}

pub(super) fn check(history: &History) -> impl Iterator<Item = Violation> {
    history.entries().iter().filter(|entry| matches!(entry.event, Event::Healed { .. })).filter_map(|heal| {
        let laggards = laggards(heal, history.since(heal.at));
        (!laggards.is_empty()).then(|| Violation {
            kind: Kind::Stall,
            what: format!("no grant within {PROGRESS_LIMIT:?} of the heal for {}", laggards.join(", ")),
            at: heal.at,
            guards: Vec::new(),
        })
    })
}
