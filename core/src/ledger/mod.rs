//! The text of a namespace's record: its layout, its history and, by prefix, generations, moves and routes.

mod admission;
mod base;
mod date;
mod history;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use admission::{Admission, Role};
pub(crate) use base::Base;
pub(crate) use date::Date;
use history::History;
pub(crate) use history::Sign;
use serde::{Deserialize, Serialize};

use crate::claim::millis;
use crate::{Error, Result};

/// The version of the keys, the name encoding, the grant rule and this record.
const FIRST_LAYOUT: u64 = 1;
/// The same, but tokens have a [`Base`]. Clients that would ignore it must be shut out.
const LAYOUT_WITH_BASE: u64 = 2;

/// The fields that only a later version knows. A rewrite keeps them.
type Unknown = serde_json::Map<String, serde_json::Value>;

/// The names that a route serves: those under its prefix, but not under a longer route's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub(crate) prefix: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) except: Vec<String>,
}

impl Scope {
    pub(crate) fn covers(&self, name: &str) -> bool {
        name.starts_with(&self.prefix) && !self.except.iter().any(|longer| name.starts_with(longer))
    }

    fn prefixes(&self) -> impl Iterator<Item = &str> {
        [&self.prefix].into_iter().chain(&self.except).map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    /// Tokens of this generation have been handed out here.
    Here,
    /// A move to this store is open.
    Incoming,
    /// A move to this store was given up.
    Abandoned,
    /// A move to this store is closed.
    Arrived,
    /// A cutover away from this store has begun.
    Leaving,
    /// A move away from this store is closed.
    Left,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub(crate) scope: Scope,
    /// For a move, the generation of its new store, in both records.
    pub(crate) generation: u8,
    pub(crate) state: State,
    /// Names the move. Moving clients tag their claims in the old store with it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) id: String,
    /// Rises whenever the move is reopened, so that no cutover outlives an abandon.
    #[serde(default)]
    pub(crate) attempt: u32,
    /// The configured name of the move's other store.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) peer: String,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Entry {
    pub(crate) fn new(scope: &Scope, generation: u8, state: State) -> Self {
        Self {
            scope: scope.clone(),
            generation,
            state,
            id: String::new(),
            attempt: 0,
            peer: String::new(),
            unknown: Unknown::new(),
        }
    }

    pub(crate) fn with_state(&self, state: State) -> Self {
        Self { state, ..self.clone() }
    }

    pub(crate) fn reopened(&self, attempts_later: u32) -> Self {
        Self { state: State::Incoming, attempt: self.attempt.wrapping_add(attempts_later), ..self.clone() }
    }

    pub(crate) fn is_bar(&self) -> bool {
        matches!(self.state, State::Leaving | State::Left)
    }
}

/// Names that other clients of the namespace route to another store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct RouteNote {
    #[serde(flatten)]
    scope: Scope,
    /// What their config calls that store, and the generation that it gives the route.
    store: String,
    generation: u8,
    /// When it lapses, in milliseconds by the store's clock.
    end: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    layout: u64,
    #[serde(default)]
    entries: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    elsewhere: Vec<RouteNote>,
    #[serde(default, skip_serializing_if = "History::is_empty")]
    pub(crate) history: History,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) base: Option<Base>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            layout: FIRST_LAYOUT,
            entries: Vec::new(),
            elsewhere: Vec::new(),
            history: History::default(),
            base: None,
            unknown: Unknown::new(),
        }
    }
}

impl Ledger {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            layout: u64,
        }
        let foreign = |cause| {
            Error::misconfigured(format_args!(
                "the namespace's record was not written by leasehold ({cause}); choose another namespace"
            ))
        };
        match serde_json::from_str(text).map_err(foreign)? {
            Header { layout: FIRST_LAYOUT | LAYOUT_WITH_BASE } => serde_json::from_str(text).map_err(foreign),
            Header { layout } => Err(Error::misconfigured(format_args!(
                "the namespace has store layout version {layout}, and this client knows none above \
                 {LAYOUT_WITH_BASE}; upgrade leasehold"
            ))),
        }
    }

    pub(crate) fn text(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::misconfigured)
    }

    /// A ledger for a namespace that has none. If the client `knew` one, the layout stays, since the clients of earlier
    /// releases that shared it would be shut out by another.
    pub(crate) fn replacing(knew: Option<&Self>, needs_base: bool) -> Self {
        let newest = if needs_base { LAYOUT_WITH_BASE } else { FIRST_LAYOUT };
        Self { layout: knew.map_or(newest, |knew| knew.layout), ..Self::default() }
    }

    pub(crate) fn allows_base(&self) -> bool {
        self.layout == LAYOUT_WITH_BASE
    }

    pub(crate) fn upgrade(&mut self) {
        self.layout = LAYOUT_WITH_BASE;
    }

    /// Makes the changes that the passing of time calls for. `ttl` is that of a client which takes locks here.
    pub(crate) fn keep_up(&mut self, ttl: Option<Duration>, now: Date) {
        self.elsewhere.retain(|note| note.end > now.earliest());
        self.history.follow_clock(now);
        self.history.drop_lapsed_ttls(now);
        if let Some(ttl) = ttl {
            self.history.use_ttl(ttl, now);
        }
    }

    /// Notes for two TTLs that a scope is routed to another store, unless that is noted for more than one yet.
    pub(crate) fn note_route(
        &mut self,
        scope: &Scope,
        store: &str,
        generation: u8,
        ttl: Duration,
        now: Date,
    ) {
        let ttl = millis(ttl);
        let lasts = |note: &RouteNote| note.scope == *scope && note.end > now.latest() + ttl;
        if !self.elsewhere.iter().any(lasts) {
            self.elsewhere.retain(|note| note.scope != *scope);
            let end = now.latest() + 2 * ttl;
            self.elsewhere.push(RouteNote { scope: scope.clone(), store: store.into(), generation, end });
        }
    }

    /// The moves that cover a name, the one that decides first: the highest generation, then the latest.
    pub(crate) fn moves(&self, name: &str) -> impl Iterator<Item = &Entry> + use<'_> {
        let covering = |entry: &&Entry| entry.state != State::Here && entry.scope.covers(name);
        let mut moves: Vec<_> = self.entries.iter().filter(covering).collect();
        moves.sort_by_key(|entry| entry.generation);
        moves.into_iter().rev()
    }

    /// The highest generation whose tokens this store has handed out for a name.
    pub(crate) fn generation(&self, name: &str) -> u8 {
        let served = |entry: &&Entry| matches!(entry.state, State::Here | State::Arrived);
        let covering = self.entries.iter().filter(served).filter(|entry| entry.scope.covers(name));
        covering.map(|entry| entry.generation).max().unwrap_or(0)
    }

    /// The move of exactly this scope and generation.
    pub(crate) fn find_move(&self, scope: &Scope, generation: u8) -> Option<&Entry> {
        let same = |entry: &&Entry| entry.scope == *scope && entry.generation == generation;
        self.entries.iter().filter(same).find(|entry| entry.state != State::Here)
    }

    /// Names that stand for all of a scope: every name in it is covered by the same entries as one of them.
    pub(crate) fn probes<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = &'a str> {
        let recorded =
            self.entries.iter().map(|entry| &entry.scope).chain(self.elsewhere.iter().map(|it| &it.scope));
        scope.prefixes().chain(recorded.flat_map(Scope::prefixes)).filter(|name| scope.covers(name))
    }

    /// Adds an entry in place of those that it makes pointless.
    pub(crate) fn with(&self, mut new: Entry) -> Self {
        let replaced = |old: &Entry| match new.state {
            _ if old.scope != new.scope || old.generation > new.generation => false,
            State::Here => old.state == State::Here,
            State::Arrived | State::Left => true,
            // The move may still be abandoned, and then what was recorded before counts again.
            State::Incoming | State::Abandoned | State::Leaving => {
                old.state != State::Here && old.generation == new.generation
            }
        };
        let (gone, mut entries): (Vec<_>, Vec<_>) = self.entries.iter().cloned().partition(replaced);
        new.unknown = gone.into_iter().flat_map(|old| old.unknown).chain(new.unknown).collect();
        entries.push(new);
        Self { entries, ..self.clone() }
    }

    pub(crate) fn without_move(&self, id: &str) -> Self {
        Self {
            entries: self.entries.iter().filter(|entry| entry.id != id).cloned().collect(),
            ..self.clone()
        }
    }
}
