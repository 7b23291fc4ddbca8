//! What a server's `INFO` says about whether it may have lost claims, or may yet.

use std::time::Duration;

use leasehold_core::backend::Moment;
use redis::InfoDict;
use serde::{Deserialize, Serialize};

/// How many of an id's 40 random hex digits are kept.
const ID_LENGTH: usize = 16;

/// One unbroken term of one server as a primary. No write is lost while it stays the same, but by a flush.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// From `run_id`, which is new after each start.
    pub(crate) run: String,
    /// From `master_replid2`, which a replica sets when it is promoted. The server may clear it later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) promotion: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Facts {
    /// When the server had answered.
    pub(crate) read: Moment,
    /// `None` if `INFO` is refused, or leaves it out.
    pub(crate) identity: Option<Identity>,
    uptime: Duration,
    /// The eviction policy in force, which is `noeviction` without a limit on memory.
    pub(crate) eviction: Option<String>,
    /// Whether it keeps an append-only log.
    pub(crate) has_log: bool,
}

impl Facts {
    /// False for a server that does not tell them.
    pub(crate) fn are_older_than(&self, age: Duration, now: Moment) -> bool {
        self.identity.is_some() && now - self.read >= age
    }

    /// Those of a server that tells nothing.
    pub(super) fn unknown(read: Moment) -> Self {
        Self { read, identity: None, uptime: Duration::ZERO, eviction: None, has_log: false }
    }

    pub(super) fn new(info: &InfoDict, read: Moment) -> Self {
        let id = |field| {
            let id: String = info.get::<String>(field)?.chars().take(ID_LENGTH).collect();
            id.contains(|digit| digit != '0').then_some(id)
        };
        // The server subtracts two times in whole seconds, so it may say up to one too many.
        let uptime = info.get::<u64>("uptime_in_seconds").unwrap_or_default().saturating_sub(1);
        let has_no_limit = info.get::<u64>("maxmemory") == Some(0);
        Self {
            read,
            identity: id("run_id").map(|run| Identity { run, promotion: id("master_replid2") }),
            uptime: Duration::from_secs(uptime),
            eviction: if has_no_limit { Some("noeviction".into()) } else { info.get("maxmemory_policy") },
            has_log: info.get::<u8>("aof_enabled") == Some(1),
        }
    }

    /// For how long the server has certainly been running.
    pub(crate) fn uptime(&self, now: Moment) -> Duration {
        self.uptime.saturating_add(now - self.read)
    }

    pub(crate) fn was_promoted(&self) -> bool {
        self.identity.as_ref().is_some_and(|identity| identity.promotion.is_some())
    }

    /// The policy, if it also evicts keys that have no expiry.
    pub(crate) fn evicts_any_key(&self) -> Option<&str> {
        self.eviction.as_deref().filter(|policy| policy.starts_with("allkeys"))
    }
}
