//! Keys and values, which layouts 1 and 2 have alike.
//!
//! ```text
//! <namespace>/record                              the record's text
//! <namespace>/claims/<name>/<limit>-<claimant>    <claim id> <details>
//! <namespace>/marks/<name>                        see `marks::value`
//! <namespace>/sealed/<lease>                      nothing
//! <namespace>/scratch/<id>/                       the same again, for a throwaway namespace
//! ```

use std::mem;
use std::sync::Arc;

use etcd_client::KeyValue;
use leasehold_core::Error;
use leasehold_core::backend::kit::KeyTemplate;
use leasehold_core::backend::{Claim, Limit, StoredClaim, encode_name};

/// Sorts after every number, so that a queue's first key has its smallest limit.
const SHARED: &str = "shared";

/// etcd's default `--max-txn-ops`, less one for a nested transaction.
pub(crate) const MAX_OPS: usize = 127;

/// A claim's key.
pub(crate) type Key = Arc<[u8]>;

/// The keys of one namespace.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// What starts every key that the user needs rights on.
    pub prefix: String,
    /// What starts every key of this client, which differs in a throwaway namespace.
    pub root: String,
    /// What starts the key of every mark.
    pub marks: String,
    /// Where the queues are, if claims are held as etcd's own mutex holds them.
    pub mutex: Option<KeyTemplate>,
    record: String,
    claims: String,
    sealed: String,
}

impl Layout {
    pub fn new(namespace: &str, scratch: Option<&str>) -> Self {
        let prefix = format!("{}/", encode_name(namespace));
        let root =
            scratch.map_or_else(|| prefix.clone(), |id| format!("{prefix}scratch/{}/", encode_name(id)));
        let [record, claims, marks, sealed] =
            ["record", "claims/", "marks/", "sealed/"].map(|part| format!("{root}{part}"));
        Self { prefix, root, marks, mutex: None, record, claims, sealed }
    }

    /// The ranges of the namespace in which leasehold keeps nothing, and which no listing reads.
    pub fn gaps(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut gaps = Vec::new();
        let mut start = self.root.clone().into_bytes();
        for part in ["claims/", "marks/", "record", "scratch/", "sealed/"] {
            let key = format!("{}{part}", self.root);
            let end = if part.ends_with('/') { after(&key) } else { [key.as_bytes(), &[0]].concat() };
            gaps.push((mem::replace(&mut start, end), key.into_bytes()));
        }
        gaps.push((start, after(&self.root)));
        gaps
    }

    pub fn record(&self) -> &str {
        &self.record
    }

    /// While this key exists, no other is put on the lease.
    pub fn seal(&self, lease: i64) -> String {
        format!("{}{lease:x}", self.sealed)
    }

    /// The key of a name's mark. It also starts those of all names that start with this one.
    pub fn mark(&self, name: &str) -> String {
        [&self.marks, &*encode_name(name)].concat()
    }

    /// What starts the keys of every name that starts with `prefix`.
    pub fn names(&self, prefix: &str) -> String {
        [&self.claims, &*encode_name(prefix)].concat()
    }

    /// What starts the keys of exactly this name.
    pub fn queue(&self, name: &str) -> String {
        match &self.mutex {
            Some(template) => template.fill(name) + "/",
            None => [&self.claims, &*encode_name(name), "/"].concat(),
        }
    }

    /// Whether the keys of one name stand in the queue of the other. In etcd's mutex, those of `a/b` do in that of `a`.
    pub fn share_a_queue(&self, left: &str, right: &str) -> bool {
        let nests = |inner, outer| self.queue(inner).starts_with(&self.queue(outer));
        left == right || self.mutex.is_some() && (nests(left, right) || nests(right, left))
    }

    /// The encoded name in a key.
    pub fn name_in<'key>(&self, key: &'key [u8]) -> Option<&'key str> {
        let rest = str::from_utf8(key).ok()?.strip_prefix(&self.claims)?;
        Some(rest.split_once('/')?.0)
    }
}

/// The first key above all that start with `prefix`, whose last byte is never the highest.
pub(crate) fn after(prefix: &str) -> Vec<u8> {
    let mut end = prefix.as_bytes().to_vec();
    if let Some(last) = end.last_mut() {
        *last = last.saturating_add(1);
    }
    end
}

/// What makes a claim's key unique.
#[derive(Clone, Copy)]
pub(crate) struct KeySuffix {
    pub lease: i64,
    pub series: u64,
    pub slot: u64,
}

impl KeySuffix {
    pub fn key(self, queue: &str, limit: Limit) -> Key {
        let Self { lease, series, slot } = self;
        let key = match limit {
            Limit::SHARED => format!("{queue}{SHARED}-{lease:x}-{series}-{slot}"),
            _ => format!("{queue}{:05}-{lease:x}-{series}-{slot}", limit.get()),
        };
        key.as_bytes().into()
    }
}

/// The parts of a key's last segment.
fn fields(key: &[u8]) -> Option<impl Iterator<Item = &str>> {
    Some(str::from_utf8(key).ok()?.rsplit_once('/')?.1.split('-'))
}

/// The series of a key, unless no client wrote it.
pub(crate) fn series_in(key: &[u8]) -> Option<u64> {
    fields(key)?.nth(2)?.parse().ok()
}

/// The lease that a key was first put on, which tells clients apart, or 0. From 3.7 on, a read of keys alone does not
/// tell their leases. The key of etcd's own mutex has that id and nothing else.
pub(crate) fn lease_in(key: &[u8]) -> i64 {
    let id = fields(key).and_then(|fields| fields.take(2).last());
    id.and_then(|id| i64::from_str_radix(id, 16).ok()).unwrap_or(0)
}

/// The limit of a key. One that cannot be read excludes all others.
pub(crate) fn limit_in(key: &[u8]) -> Limit {
    match fields(key).and_then(|mut fields| fields.next()) {
        Some(SHARED) => Limit::SHARED,
        field => Limit::from_stored(field.and_then(|digits| digits.parse().ok()).unwrap_or(1).max(1)),
    }
}

pub(crate) fn value(claim: &Claim, details: &str) -> String {
    format!("{} {details}", claim.id())
}

/// `None` for a foreign key.
pub(crate) fn read_claim(entry: &KeyValue) -> Option<StoredClaim> {
    let (id, details) = entry.value_str().ok()?.split_once(' ')?;
    let sequence = entry.create_revision().cast_unsigned();
    Some(StoredClaim::new(id.parse().ok()?, limit_in(entry.key()), sequence, details.into()))
}

/// The error for a key in the namespace that no client wrote.
pub(crate) fn foreign(key: &[u8]) -> Error {
    Error::misconfigured(format_args!(
        "the key \"{}\" is not leasehold's; delete it, or use a namespace that nothing else writes to",
        key.escape_ascii()
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SUFFIX: KeySuffix = KeySuffix { lease: 0xab, series: 7, slot: 2 };

    #[test]
    fn a_key_gives_back_its_name_limit_and_series() {
        let layout = Layout::new("my shop", None);
        let key = SUFFIX.key(&layout.queue("a/b-c"), Limit::from_stored(12));
        assert_eq!(&*key, b"my%20shop/claims/a%2Fb-c/00012-ab-7-2");
        assert_eq!(layout.name_in(&key), Some("a%2Fb-c"));
        assert_eq!((limit_in(&key), series_in(&key)), (Limit::from_stored(12), Some(7)));
    }

    #[test]
    fn a_key_of_either_library_gives_back_its_lease() {
        assert_eq!(lease_in(&SUFFIX.key("a-b/", Limit::SHARED)), 0xab);
        assert_eq!(lease_in(b"locks/a-b/694d9b"), 0x694d9b);
    }

    #[test]
    fn keys_sort_as_their_limits_do() {
        let limits = [1, 2, 10, 9_999, leasehold_core::MAX_PERMITS, 0].map(Limit::from_stored);
        let keys = limits.map(|limit| SUFFIX.key("q/", limit));
        assert!(limits.is_sorted() && keys.is_sorted());
        assert_eq!(keys.map(|key| limit_in(&key)), limits);
    }

    #[test]
    fn an_unreadable_limit_is_exclusive() {
        for key in [&b"q/"[..], b"q/x-1", b"q/00000-1", b"q/\xff"] {
            assert_eq!(limit_in(key), Limit::EXCLUSIVE);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_key_has_a_limit_that_lets_someone_in(
            text in "(shop/claims/)?[a%/é]{0,4}/(shared|[-+]?[0-9]{0,12})(-[0-9a-f]{0,22}){0,4}",
            tail in prop::collection::vec(any::<u8>(), 0..2),
        ) {
            let key = [text.as_bytes(), &tail].concat();
            prop_assert!(limit_in(&key).get() >= 1);
            prop_assert!(limit_in(&key) != Limit::SHARED || text.contains(SHARED) || text.contains("4294967295"));
            prop_assert!(series_in(&key).is_none() || key.iter().filter(|byte| **byte == b'-').count() >= 2);
            prop_assert!(Layout::new("shop", None).name_in(&key).is_none_or(|name| !name.contains('/')));
        }
    }
}
