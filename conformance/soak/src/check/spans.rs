//! When each guard was certainly valid.

use std::collections::HashMap;
use std::fmt;

use crate::history::{ClientId, Event, History, Lock, Time};

/// One lock of one guard, whose `is_held()` was true from `from` to `until`.
#[derive(Clone, Debug)]
pub struct Span {
    /// Who held it.
    pub client: ClientId,
    /// The guard's number in that client.
    pub guard: u64,
    /// The name and the token.
    pub lock: Lock,
    /// How many holders it tolerates.
    pub limit: u32,
    /// Whether the guard has other locks too.
    pub multiple: bool,
    /// When the call began.
    pub asked: Time,
    /// When the call had returned.
    pub from: Time,
    /// When the guard was last seen to be valid.
    pub until: Time,
    /// When its client was killed, if it had neither released the guard nor seen it lost.
    pub killed: Option<Time>,
    /// When `valid_for()`, as last read, ran out.
    pub(crate) promised: Time,
}

impl Span {
    pub(crate) fn id(&self) -> (ClientId, u64) {
        (self.client, self.guard)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "client {} guard {} on {}", self.client, self.guard, self.lock)
    }
}

/// A guard that was never seen to be valid has no span: its client may have been frozen since long before.
pub(super) fn of(history: &History) -> Vec<Span> {
    let (mut last_seen, mut kills) = (HashMap::new(), HashMap::new());
    for entry in history.entries() {
        match entry.event {
            Event::Held { guard, valid_for } => {
                last_seen.insert((entry.client, guard), (entry.at, entry.at + valid_for, false));
            }
            Event::Ended { guard, .. } => {
                last_seen.entry((entry.client, guard)).and_modify(|(_, _, ended)| *ended = true);
            }
            Event::Killed => drop(kills.insert(entry.client, entry.at)),
            _ => {}
        }
    }
    let mut spans = Vec::new();
    for entry in history.entries() {
        if let Event::Granted { guard, asked, limit, ref locks, .. } = entry.event
            && let Some(&(until, promised, ended)) = last_seen.get(&(entry.client, guard))
        {
            let (client, from, multiple) = (entry.client, entry.at, locks.len() > 1);
            let killed = kills.get(&client).copied().filter(|_| !ended);
            let span =
                |lock| Span { client, guard, lock, limit, multiple, asked, from, until, killed, promised };
            spans.extend(locks.iter().cloned().map(span));
        }
    }
    spans
}
