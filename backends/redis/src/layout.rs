//! The keys and channels of a namespace: version 1 of the layout.

use crc16::{State, XMODEM};
use leasehold_core::backend::{ClaimId, Settings, decode_name, encode_name};

/// How many hash tags names are spread over. Every topology uses them, so a key depends on its name alone.
const TAGS: usize = 64;

/// Names whose actions can share a script call, and with it a copy of the record: those of one hash tag on a
/// cluster, and all names elsewhere.
pub(crate) type Shard = usize;

#[derive(Debug)]
pub(crate) struct Layout {
    namespace: String,
    shards: usize,
    lock_prefixes: Vec<String>,
    /// What every wake-up channel starts with.
    pub(crate) channels: String,
    /// What this client's claims carry, for their wake-up. It is the end of its channel.
    pub(crate) address: String,
}

impl Layout {
    pub(crate) fn new(settings: &Settings, cluster: bool) -> Self {
        let namespace = encode_name(&settings.namespace).into_owned();
        Self {
            shards: if cluster { TAGS } else { 1 },
            lock_prefixes: (0..TAGS).map(|tag| format!("{namespace}:{{{tag}}}:lock:")).collect(),
            channels: format!("{namespace}:wake:"),
            address: ClaimId::random().to_string(),
            namespace,
        }
    }

    pub(crate) fn shards(&self) -> usize {
        self.shards
    }

    pub(crate) fn shard(&self, name: &str) -> Shard {
        tag(name) % self.shards
    }

    pub(crate) fn lock(&self, name: &str) -> String {
        [self.lock_prefixes[tag(name)].as_str(), &encode_name(name)].concat()
    }

    /// The pattern of all locks. An encoded namespace has no character that is special in a pattern.
    pub(crate) fn all_locks(&self) -> String {
        format!("{}:{{*}}:lock:*", self.namespace)
    }

    /// The name whose lock has this key.
    pub(crate) fn name_of(&self, key: &str) -> Option<String> {
        decode_name(key.rsplit_once(':')?.1).filter(|name| self.lock(name) == key)
    }

    pub(crate) fn record(&self, shard: Shard) -> String {
        format!("{}:{{{shard}}}:record", self.namespace)
    }

    /// A key of the shard that never exists.
    pub(crate) fn nothing(&self, shard: Shard) -> String {
        format!("{}:{{{shard}}}:nothing", self.namespace)
    }

    /// Where this client is woken.
    pub(crate) fn channel(&self) -> String {
        format!("{}{}", self.channels, self.address)
    }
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
        assert_eq!(layout.lock("123456789"), "a%7Bb%7D%3A%2A:{3}:lock:123456789");
        for name in ["{x}", "a:b", "*", "\0", "锁"] {
            let key = layout.lock(name);
            assert_eq!((key.matches('{').count(), key.matches(':').count()), (1, 3));
            assert_eq!(layout.name_of(&key).as_deref(), Some(name));
        }
        assert_eq!(layout.name_of("other:{3}:lock:123456789"), None);
    }
}
