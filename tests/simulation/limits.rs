//! Looks in a store for claims that outlast their call's limits. A call's claims are known by its label.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use leasehold::backend::{ClaimId, granted_count};
use tokio::time::Instant;

use crate::store::Table;

/// Time enough on a sound network to hear of a grant, to sit out a minimum hold, and to release.
const CLEAN_UP: Duration = Duration::from_millis(600);

#[derive(Default)]
pub struct Limits {
    /// By label.
    calls: BTreeMap<String, Call>,
    /// When each claim with a `max_hold` was first seen to be granted.
    granted: HashMap<ClaimId, Instant>,
}

struct Call {
    /// The end of its wait, unless it has none or has returned a guard.
    gives_up: Option<Instant>,
    max_hold: Option<Duration>,
}

impl Limits {
    /// Notes a call that begins now, and returns its label.
    pub fn watch(&mut self, wait: Option<Duration>, max_hold: Option<Duration>) -> String {
        let label = format!("call {};", self.calls.len());
        self.calls.insert(label.clone(), Call { gives_up: wait.map(|wait| Instant::now() + wait), max_hold });
        label
    }

    pub fn collected(&mut self, label: &str) {
        self.calls.get_mut(label).unwrap().gives_up = None;
    }

    /// Describes a claim on one of the names that should be gone.
    pub fn overrun(&mut self, table: &mut Table, names: &[&str]) -> Option<String> {
        if self.calls.is_empty() {
            return None;
        }
        let now = Instant::now();
        for name in names {
            let queue = table.queue(name);
            let holders = granted_count(queue.iter().map(|row| row.claim.limit));
            for (place, row) in queue.iter().enumerate() {
                let own = self.calls.iter().find(|(label, _)| row.claim.details.contains(*label));
                let Some((label, call)) = own else { continue };
                if call.gives_up.is_some_and(|end| now > end + CLEAN_UP) {
                    return Some(format!("{label} has a claim past its wait limit"));
                }
                if let Some(max_hold) = call.max_hold
                    && place < holders
                    && now > *self.granted.entry(row.claim.id).or_insert(now) + max_hold + CLEAN_UP
                {
                    return Some(format!("{label} holds {name} past its max_hold"));
                }
            }
        }
        None
    }
}
