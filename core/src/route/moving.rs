//! Moves a route's locks to another store while they are in use. `DESIGN.md` has the safety argument.

use std::sync::Arc;

use crate::backend::ClaimId;
use crate::ledger::{Entry, Ledger, Role, State};
use crate::route::Route;
use crate::store::Store;
use crate::{Error, Result};

/// How often a record may change under one step of a move.
pub(super) const CONFLICTS: usize = 32;

/// More attempts than can have followed a bar's, and been lost with the new store's record.
const UNRECORDED: u32 = 1 << 16;

pub(super) fn conflicts() -> Error {
    Error::unavailable("the record of the move keeps changing")
}

/// The route's own move, if that is what decides about `name` in this record of its new store.
pub(super) fn own_move<'a>(ledger: &'a Ledger, route: &Route, name: &str) -> Option<&'a Entry> {
    let entry = ledger.moves(name).next()?;
    let own = entry.generation == route.generation && entry.scope.prefix == route.scope.prefix;
    (own && !entry.is_bar()).then_some(entry)
}

/// Whether the move is known to be closed without asking. A closed move never opens again.
pub(super) fn is_known_closed(route: &Route, name: &str) -> bool {
    route.store.namespace.cached().is_some_and(|known| has_arrived(&known.ledger, route, name))
}

pub(crate) async fn is_closed(route: &Route, name: &str) -> Result<bool> {
    Ok(has_arrived(&route.store.namespace.read_ledger().await?.1, route, name))
}

fn has_arrived(ledger: &Ledger, route: &Route, name: &str) -> bool {
    own_move(ledger, route, name).is_some_and(|entry| entry.state == State::Arrived)
}

pub(crate) fn source_role(old: &Store, of: &Entry) -> Role {
    Role::Source { of: Arc::new(of.clone()), floor: old.policy.generation }
}

/// The entry that opens the route's move, if both stores allow it.
pub(crate) fn opening(route: &Route, old: &Store, old_ledger: &Ledger, new_ledger: &Ledger) -> Result<Entry> {
    let Route { scope, generation, store, .. } = route;
    // If the new store has lost its entry, the old store's bar still says how far the move had come.
    let bar = old_ledger.find_move(scope, *generation).filter(|bar| bar.is_bar() && *bar.peer == *store.name);
    let mut entry = match bar {
        Some(bar) if bar.state == State::Left => bar.with_state(State::Arrived),
        Some(bar) => bar.reopened(UNRECORDED),
        None => Entry::new(scope, *generation, State::Incoming),
    };
    if bar.is_none() {
        entry.id = ClaimId::random().to_string();
    }
    entry.peer = old.name.to_string();
    if entry.state == State::Incoming {
        old_ledger.admit_all(scope, &source_role(old, &entry)).map_err(|error| error.in_store(&old.name))?;
    }
    new_ledger.admit_move(scope, *generation).map_err(|error| error.in_store(&store.name))?;
    Ok(entry)
}

/// Reads the route's move from its new store, having opened it if `find` sees none there.
pub(super) async fn open(
    route: &Route,
    old: &Arc<Store>,
    find: impl Fn(&Ledger) -> Option<Entry>,
) -> Result<Entry> {
    for _ in 0..CONFLICTS {
        let (version, ledger) = route.store.namespace.read_ledger().await?;
        if let Some(entry) = find(&ledger) {
            return Ok(entry);
        }
        let entry = match opening(route, old, &old.namespace.read_ledger().await?.1, &ledger) {
            Ok(entry) => entry,
            // The old store may already show a move that was opened after the first read.
            Err(_) if route.store.namespace.read_ledger().await?.0 != version => continue,
            Err(refusal) => return Err(refusal),
        };
        route.store.namespace.write_ledger(version, &ledger.with(entry)).await?;
    }
    Err(conflicts())
}
