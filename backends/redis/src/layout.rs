//! The keys and channels of a namespace: version 1 of the layout.

use crc16::{State, XMODEM};
use leasehold_core::backend::{ClaimId, Settings, decode_name, encode_name};

/// How many hash tags names are spread over. Every topology uses them, so a key depends on its name alone.
const TAGS: usize = 64;

/// Names whose actions can share a script call, and with it a copy of the record: those of one hash tag on a
/// cluster, and all names elsewhere.
pub(crate) type Shard = usize;

/// What a name can have a key for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Lock,
    Mark,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::Lock => "lock:",
            Self::Mark => "mark:",
        }
    }
}

#[derive(Debug)]
pub(crate) struct Layout {
    /// What every key starts with, before a colon. It has no character that is special in a pattern.
    namespace: String,
    shards: usize,
    /// What the keys of each hash tag start with.
    tagged: Vec<String>,
    records: Vec<String>,
    /// What every wake-up channel starts with. `claim.lua` makes the same from a key.
    pub(crate) channels: String,
    /// What this client's claims carry, for their wake-up. It is the end of its channel.
    pub(crate) address: String,
}

impl Layout {
    pub(crate) fn new(settings: &Settings, cluster: bool) -> Self {
        let outer = encode_name(&settings.namespace);
        let scratch = settings.scratch.as_ref().map(|id| format!(":scratch:{}", encode_name(id)));
        let namespace = format!("{outer}{}", scratch.unwrap_or_default());
        Self {
            shards: if cluster { TAGS } else { 1 },
            tagged: (0..TAGS).map(|tag| format!("{namespace}:{{{tag}}}:")).collect(),
            records: (0..TAGS).map(|tag| format!("{namespace}:{{{tag}}}:record")).collect(),
            channels: format!("{outer}:wake:"),
            address: ClaimId::random().to_string(),
            namespace,
        }
    }

    pub(crate) fn shards(&self) -> usize {
        self.shards
    }

    pub(crate) fn shard(&self, name: &str) -> Shard {
        if self.shards == 1 { 0 } else { tag(name) }
    }

    pub(crate) fn key(&self, kind: Kind, name: &str) -> String {
        [self.tagged[tag(name)].as_str(), kind.word(), &encode_name(name)].concat()
    }

    /// The cluster slot of a shard's keys.
    pub(crate) fn slot(&self, shard: Shard) -> u16 {
        slot_of(self.record(shard))
    }

    /// The rules of an ACL that cover the namespace's keys and channels.
    pub(crate) fn rights(&self) -> String {
        format!("~{}* &{}*", self.channels.trim_end_matches("wake:"), self.channels)
    }

    pub(crate) fn all_keys(&self) -> String {
        format!("{}:*", self.namespace)
    }

    /// Whether a client could have written this key of the namespace.
    pub(crate) fn has(&self, key: &str) -> bool {
        [Kind::Lock, Kind::Mark].iter().any(|kind| self.name_of(*kind, key).is_some())
            || (0..TAGS).any(|tag| key == self.record(tag) || key == self.probe(tag))
            || key.strip_prefix(&self.namespace).is_some_and(|rest| rest.starts_with(":scratch:"))
    }

    pub(crate) fn pattern(&self, kind: Kind) -> String {
        format!("{}:{{*}}:{}*", self.namespace, kind.word())
    }

    /// The name that has this key.
    pub(crate) fn name_of(&self, kind: Kind, key: &str) -> Option<String> {
        decode_name(key.rsplit_once(':')?.1).filter(|name| self.key(kind, name) == key)
    }

    pub(crate) fn record(&self, shard: Shard) -> &str {
        &self.records[shard % TAGS]
    }

    /// A key of the shard that never exists.
    pub(crate) fn nothing(&self, shard: Shard) -> String {
        format!("{}:{{{shard}}}:nothing", self.namespace)
    }

    /// A key of the shard that rights are tried on, and that exists only for that moment.
    pub(crate) fn probe(&self, shard: Shard) -> String {
        format!("{}:{{{shard}}}:probe", self.namespace)
    }

    /// Where this client is woken.
    pub(crate) fn channel(&self) -> String {
        format!("{}{}", self.channels, self.address)
    }
}

/// The cluster slot of any key: that of its hash tag if it has one.
pub(crate) fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    State::<XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key).as_bytes()) % 16_384
}

/// A number below [`TAGS`].
fn tag(name: &str) -> usize {
    usize::from(State::<XMODEM>::calculate(name.as_bytes())) % TAGS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_choose_its_hash_tag_or_leave_its_namespace() {
        let mut settings = Settings::default();
        settings.namespace = "a{b}:*".into();
        let layout = Layout::new(&settings, true);
        assert_eq!(layout.key(Kind::Lock, "123456789"), "a%7Bb%7D%3A%2A:{3}:lock:123456789");
        for name in ["{x}", "a:b", "*", "\0", "锁"] {
            let key = layout.key(Kind::Lock, name);
            assert_eq!((key.matches('{').count(), key.matches(':').count()), (1, 3));
            assert_eq!(layout.name_of(Kind::Lock, &key).as_deref(), Some(name));
        }
        assert_eq!(layout.name_of(Kind::Lock, "other:{3}:lock:123456789"), None);
    }
}
