//! The one double grant that no client can prevent. A client that has never seen the store cannot tell an emptied
//! one from a new one, and is granted locks whose lost leases still run.

use super::{Kind, Violation};
use crate::history::{ClientId, Event, History, Time};

/// Whether the store was emptied within a TTL before the violation, and one of its guards is of a client that had not
/// used the store until then.
pub(super) fn explains(history: &History, violation: &Violation) -> bool {
    let guards = match violation.kind {
        // Tokens follow the clock, so a newcomer's never falls. It can only outrank one from before the loss.
        Kind::FallingToken => &violation.guards[..1],
        _ => &violation.guards[..],
    };
    history.entries().iter().any(|entry| {
        let Event::Emptied { ttl } = entry.event else { return false };
        (entry.at..entry.at + ttl).contains(&violation.at)
            && guards.iter().any(|(client, _)| !was_granted_before(history, *client, entry.at))
    })
}

fn was_granted_before(history: &History, client: ClientId, time: Time) -> bool {
    let mut earlier = history.entries().iter().take_while(|entry| entry.at < time);
    earlier.any(|entry| entry.client == client && matches!(entry.event, Event::Granted { .. }))
}
