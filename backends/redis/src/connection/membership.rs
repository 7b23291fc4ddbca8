//! Tells a node of Redlock what its `INFO` says, which its scripts cannot read for themselves.

use std::time::Duration;

use leasehold_core::backend::Moment;
use leasehold_core::{ErrorKind, Result};
use redis::Value;

use super::wire::Connection;
use crate::error::{decode, from_server};
use crate::script::JOIN;

/// Whether a node of Redlock has all that it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    /// It has no record of the namespace.
    Empty,
    /// It is not known to have forgotten anything.
    Founder,
    /// It had forgotten claims `ago`. The stamp is that time on its own clock.
    Joined { stamp: u64, ago: Duration },
}

impl Membership {
    /// Runs `join.lua` with the connection's facts. A login that may not run it cannot take locks either.
    pub(super) async fn update(
        connection: &Connection,
        record: &str,
        now: Moment,
        limit: Duration,
    ) -> Result<Self> {
        let facts = connection.facts();
        let run = facts.identity.as_ref().map_or("", |identity| &identity.run);
        // A promoted replica has the uptime and the log of a server that may have lagged.
        let was_primary = !facts.was_promoted();
        let uptime = if was_primary { facts.uptime(now) } else { Duration::ZERO };
        let is_synced = was_primary && connection.syncs_every_write(limit).await;
        let never_evicts = facts.eviction.as_deref() == Some("noeviction");

        let mut call = JOIN.call(1);
        call.arg(record).arg((run, uptime.as_millis(), is_synced, never_evicts));
        let joined = match connection.ask_one(JOIN.with_source(&call), limit).await? {
            Value::ServerError(error) => {
                let error = from_server(&connection.server, &error);
                return if error.kind() == ErrorKind::Unavailable { Err(error) } else { Ok(Self::Founder) };
            }
            reply => decode(reply)?,
        };
        Ok(match joined {
            None => Self::Empty,
            Some((0, _)) => Self::Founder,
            Some((stamp, ago)) => Self::Joined { stamp, ago: Duration::from_millis(ago) },
        })
    }
}
