//! Whether a store's record lets a client claim a name there, and under which generation.

use std::sync::Arc;

use super::{Entry, Ledger, RouteNote, Scope, State};
use crate::{Error, Result, Token};

/// Why a client claims a name in a store.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// Its config says that the name lives there, under this generation.
    Resident(u8),
    /// It is the old store of this move, open or abandoned. `floor` is the old store's configured generation.
    Source { of: Arc<Entry>, floor: u8 },
    /// It is the new store of this move, which must still be open. `twin` is the call's token in the old one.
    Target { of: Arc<Entry>, twin: Token },
}

impl Role {
    /// The move that a claim is tagged with, as a promise to take its new store too.
    pub(crate) fn tag(&self) -> Option<&str> {
        match self {
            Self::Source { of, .. } if of.state == State::Incoming => Some(&of.id),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    /// Tokens carry this generation.
    Admitted(u8),
    /// The generation is new here, and must be recorded first.
    Record(Entry),
}

impl Ledger {
    pub(crate) fn admit(&self, name: &str, scope: &Scope, role: &Role) -> Result<Admission> {
        let recorded = self.generation(name);
        let (generation, own_move) = match *role {
            Role::Resident(generation) => (generation, None),
            Role::Source { ref of, floor } if floor.max(recorded) < of.generation => {
                (floor.max(recorded), Some(of))
            }
            Role::Source { ref of, .. } => return Err(not_higher(scope, of.generation, recorded)),
            Role::Target { of: ref open, .. } => {
                return match self.moves(name).next() {
                    Some(entry) if entry.id == open.id && entry.state == State::Incoming => {
                        Ok(Admission::Admitted(entry.generation))
                    }
                    _ => Err(Error::misconfigured(format_args!(
                        "the move of {:?} changed under this request",
                        scope.prefix
                    ))),
                };
            }
        };
        // A higher generation is the operator's word that the locks live here after all.
        let overruled = |entry: &Entry| entry.state == State::Abandoned && entry.generation < generation;
        // No cutover of an abandoned attempt, or of one before it, can close the move. So their bars need stop no
        // moving client, and one may well be left: an abandon can fail before it has taken the bar away.
        let passes = |bar: &Entry, own: &Entry| {
            bar.id == own.id && (own.state == State::Incoming || bar.attempt <= own.attempt)
        };
        match self.moves(name).find(|entry| !overruled(entry)) {
            None | Some(Entry { state: State::Arrived | State::Here, .. }) => {}
            Some(bar) if bar.state == State::Leaving && own_move.is_some_and(|own| passes(bar, own)) => {}
            Some(entry) => return Err(refusal(entry)),
        }
        if own_move.is_none() {
            self.ensure_routed_here(name)?;
        }
        if generation < recorded {
            return Err(below_recorded(scope, generation, recorded));
        }
        if generation == recorded {
            return Ok(Admission::Admitted(generation));
        }
        Ok(Admission::Record(Entry::new(scope, generation, State::Here)))
    }

    /// Refuses a name that other clients route elsewhere, unless it has been moved here since their config was made.
    fn ensure_routed_here(&self, name: &str) -> Result<()> {
        let has_arrived = |note: &RouteNote| {
            self.moves(name).any(|entry| entry.state == State::Arrived && entry.generation > note.generation)
        };
        let Some(note) = self.elsewhere.iter().find(|note| note.scope.covers(name) && !has_arrived(note))
        else {
            return Ok(());
        };
        Err(Error::misconfigured(format_args!(
            "other clients of this namespace route the locks under {:?} to their store {:?}, so one that is taken here \
             would not exclude them; use their config with its routes, or another namespace. This ends two TTLs after \
             the last of them",
            note.scope.prefix, note.store
        )))
    }

    /// Checks that every name of `scope` may be claimed here in this role.
    pub(crate) fn admit_all(&self, scope: &Scope, role: &Role) -> Result<()> {
        self.probes(scope).try_for_each(|name| self.admit(name, scope, role).map(drop))
    }

    /// Checks that a move of `scope` to this store may be opened.
    pub(crate) fn admit_move(&self, scope: &Scope, generation: u8) -> Result<()> {
        for name in self.probes(scope) {
            let recorded = self.generation(name);
            if generation < recorded {
                return Err(below_recorded(scope, generation, recorded));
            }
            match self.moves(name).next() {
                Some(other @ Entry { state: State::Incoming | State::Leaving, .. }) => {
                    return Err(Error::misconfigured(format_args!(
                        "the move of {:?} overlaps the unfinished move of {:?} (generation {}); \
                         finish that one with `leasehold cutover`, or abandon it",
                        scope.prefix, other.scope.prefix, other.generation
                    )));
                }
                Some(other) if other.state == State::Abandoned && other.generation == generation => {}
                Some(other) if other.generation >= generation => {
                    return Err(not_higher(scope, generation, other.generation));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn refusal(entry: &Entry) -> Error {
    let Entry { scope: Scope { prefix, .. }, generation, peer, .. } = entry;
    Error::misconfigured(match entry.state {
        State::Incoming => format!(
            "the locks under {prefix:?} are being moved here from store {peer:?}; \
             keep `from = {peer:?}` on their route until `leasehold cutover` has finished"
        ),
        State::Abandoned => format!(
            "the move of {prefix:?} to this store was abandoned, so those locks still live in store {peer:?}; \
             route them there"
        ),
        _ => format!(
            "the locks under {prefix:?} have moved to store {peer:?} (generation {generation}); \
             use the config that routes them there"
        ),
    })
}

fn below_recorded(scope: &Scope, generation: u8, recorded: u8) -> Error {
    Error::misconfigured(format_args!(
        "generation {generation} is below the {recorded} recorded for the locks under {:?}, so tokens would \
         fall; set `generation = {recorded}`",
        scope.prefix
    ))
}

fn not_higher(scope: &Scope, generation: u8, recorded: u8) -> Error {
    Error::misconfigured(format_args!(
        "the move of {:?} has generation {generation}, which is not higher than the {recorded} recorded for \
         those locks; raise the route's `generation`",
        scope.prefix
    ))
}
