//! What each other library calls its keys and channels.

use leasehold_core::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Library {
    /// A string that is set if it is absent: redis-py, redsync, Spring, ShedLock, Laravel and others.
    SetNx,
    /// A hash with a field for its holder.
    Redisson,
}

impl Library {
    pub(super) fn named(protocol: &str) -> Result<Self> {
        match protocol {
            "set-nx" => Ok(Self::SetNx),
            "redisson" => Ok(Self::Redisson),
            _ => Err(Error::misconfigured("protocol: Redis has set-nx and redisson")),
        }
    }

    pub(super) fn key_type(self) -> &'static str {
        if self == Self::SetNx { "string" } else { "hash" }
    }

    /// The list that waiters for Redisson's fair lock stand in.
    pub(super) fn fair_waiters(self, key: &str) -> String {
        if self == Self::Redisson { beside("redisson_lock_queue", key) } else { String::new() }
    }

    /// The channel and the message that wake each kind of waiter. `name` is the lock's.
    pub(super) fn announcements(self, key: &str, name: &str) -> Vec<(String, String)> {
        match self {
            Self::Redisson => {
                let channels = [("redisson_lock__channel", "0"), ("redisson_rwlock", "1")];
                channels.map(|(prefix, message)| (beside(prefix, key), message.to_owned())).into()
            }
            // Only Spring may listen, whose keys are `REGISTRY:NAME`. From 6.4.8 and 6.5.3 on, it does so on
            // `REGISTRY-channel:*`, and before that on `REGISTRY-channel`.
            Self::SetNx => {
                let registry = key.strip_suffix(name).and_then(|rest| rest.strip_suffix(':'));
                let Some(registry) = registry else { return Vec::new() };
                let channels = [format!("{registry}-channel"), format!("{registry}-channel:{key}")];
                channels.map(|channel| (channel, key.to_owned())).into()
            }
        }
    }
}

/// Redisson's name for something that belongs to a lock, and is meant to share its cluster slot.
fn beside(prefix: &str, key: &str) -> String {
    if key.contains('{') { format!("{prefix}:{key}") } else { format!("{prefix}:{{{key}}}") }
}
