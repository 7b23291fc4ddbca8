//! Where things are in the tree. Layouts 1 and 2 differ only in the record and the details:
//!
//! ```text
//! /NAMESPACE/record-STAMP                 the record's text
//! /NAMESPACE/locks/NAME                   a container
//! /NAMESPACE/locks/NAME/ID_LIMIT_NUMBER   a claim's details; the server appends NUMBER
//! /NAMESPACE/locks/NAME%FFmark            a mark's stamp, length in milliseconds and details
//! /NAMESPACE/locks/NAME%FFmark-STAMP      its seal
//! /NAMESPACE/locks/%FFmark-due/...        the index of marks by their ends
//! /NAMESPACE/locks/%FFmark-acl-NUMBER     the anchor of an ACL that `locks` does not have
//! /NAMESPACE/scratch-ID                   a throwaway namespace, or a node by which `check` knows the ensemble
//! ```

use leasehold_core::backend::{Claim, ClaimId, Limit, Settings, encode_name};
use leasehold_core::{Error, Result};

const RECORD: &str = "record-";
const SCRATCH: &str = "scratch-";
/// No name is encoded with this byte, so clients that know no marks list nothing here, and erase them as empty containers.
pub const MARK: &str = "%FFmark";

/// A claim's node, as its name describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: ClaimId,
    pub limit: Limit,
    /// What the server appended.
    pub number: i64,
}

impl Node {
    pub fn of(claim: &Claim, number: i64) -> Self {
        Self { id: claim.id(), limit: claim.limit(), number }
    }

    /// Reads a node's name or path. Whatever else lies in a container is no claim.
    pub fn parse(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        let (id, rest) = name.split_once('_')?;
        let (limit, number) = rest.split_once('_')?;
        let limit = Limit::from_stored(limit.parse().ok()?);
        let node = Self { id: id.parse().ok()?, limit, number: number.parse().ok()? };
        // A name that is spelt in any other way could be neither watched nor deleted.
        (node.path("").get(1..) == Some(name)).then_some(node)
    }

    pub fn path(&self, container: &str) -> String {
        format!("{container}/{}_{}_{:010}", self.id, self.limit.to_stored(), self.number)
    }

    /// A node that an exclusive holder creates and deletes in the transaction that releases its claim. Its
    /// watchers learn from it that nobody was ahead of that claim. The number tells it from a node that the same
    /// claim left in an earlier session.
    pub fn handover(&self, container: &str) -> String {
        format!("{container}/{}_{}_handover", self.id, self.number)
    }
}

/// The path of a claim's node, without the number.
pub fn stem(container: &str, claim: &Claim) -> String {
    format!("{container}/{}_{}_", claim.id(), claim.limit().to_stored())
}

/// A node that comes and goes with one mark. A node's version cannot tell that mark from a later one.
pub fn seal(mark: &str, stamp: ClaimId) -> String {
    format!("{mark}-{stamp}")
}

/// The paths of one namespace.
pub struct Layout {
    /// Empty, or a path that must exist already.
    pub chroot: String,
    /// The namespace's node.
    pub namespace: String,
    /// That, or the node of a throwaway namespace inside it.
    pub root: String,
    /// What the paths of all claims start with.
    pub locks: String,
    /// The id and number of the claim at a path.
    pub identify: fn(&str) -> Option<(ClaimId, i64)>,
}

impl Layout {
    pub fn new(settings: &Settings) -> Result<Self> {
        let chroot = settings.path.as_ref().map_or_else(String::new, |path| format!("/{path}"));
        if chroot.split('/').skip(1).any(|step| matches!(step, "" | "." | "..")) {
            return Err(Error::misconfigured(format_args!("the chroot {chroot:?} is no ZooKeeper path")));
        }
        let namespace = format!("{chroot}/{}", encode_name(&settings.namespace));
        if namespace == "/zookeeper" {
            return Err(Error::misconfigured(
                "/zookeeper is the server's own node; choose another namespace",
            ));
        }
        let root = match &settings.scratch {
            Some(id) => format!("{namespace}/{SCRATCH}{}", encode_name(id)),
            None => namespace.clone(),
        };
        let identify = |path: &str| Node::parse(path).map(|node| (node.id, node.number));
        Ok(Self { identify, chroot, namespace, locks: format!("{root}/locks"), root })
    }

    /// For another library's locks, which are anywhere below `folder` and have no root. Heartbeats check a node that
    /// does not exist, which takes no right.
    pub fn give_up_namespace(&mut self, folder: &str, identify: fn(&str) -> Option<(ClaimId, i64)>) {
        if !folder.is_empty() {
            self.namespace = format!("{}{folder}", self.chroot);
        }
        self.root = format!("/{}", ClaimId::random());
        self.locks = "/".into();
        self.identify = identify;
    }

    pub fn container(&self, name: &str) -> String {
        format!("{}/{}", self.locks, encode_name(name))
    }

    pub fn mark(&self, name: &str) -> String {
        self.container(name) + MARK
    }

    pub fn mark_index(&self) -> String {
        format!("{}/{MARK}-due", self.locks)
    }

    /// Where an ACL can be anchored, the best first. A throwaway namespace would take its own anchor along.
    pub fn anchor_folders(&self) -> Vec<String> {
        let mut folders = vec![format!("{}/locks", self.namespace), self.locks.clone()];
        folders.dedup();
        folders
    }

    /// The path of an anchor in such a folder, without its number. Every release passes over a name with [`MARK`] in
    /// its middle.
    pub fn anchor_stem(folder: &str) -> String {
        format!("{folder}/{MARK}-acl-")
    }

    /// The version is in the path because a node's own version starts again when the node is made anew.
    pub fn record(&self, version: u64) -> String {
        format!("{}/{RECORD}{version:016x}", self.root)
    }

    /// The version of the record that is this child of the root.
    pub fn record_version(child: &str) -> Option<u64> {
        u64::from_str_radix(child.strip_prefix(RECORD).filter(|stamp| stamp.len() == 16)?, 16).ok()
    }

    /// A path and those above it, from the chroot down.
    pub fn descent<'a>(&self, path: &'a str) -> Vec<&'a str> {
        let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        ends.filter(|end| *end > self.chroot.len()).filter_map(|end| path.get(..end)).collect()
    }

    /// A path that no other client uses: in the namespace, which its rights cover, or beside a `missing` node above.
    pub fn probe(&self, missing: Option<&str>) -> String {
        let start = missing.map_or_else(|| format!("{}/", self.namespace), |path| format!("{path}."));
        format!("{start}{SCRATCH}{}", ClaimId::random())
    }

    /// Whether this child of the root is a part of the layout.
    pub fn knows(child: &str) -> bool {
        child == "locks" || child.starts_with(SCRATCH) || Self::record_version(child).is_some()
    }

    /// At most how many bytes a claim on this name adds to the list of its session's nodes.
    pub fn footprint(&self, name: &str) -> usize {
        const FRAMING_ID_LIMIT_AND_NUMBER: usize = 56;
        self.locks.len() + encode_name(name).len() + FRAMING_ID_LIMIT_AND_NUMBER
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_path_names_its_node_also_after_the_counter_overflows() {
        for number in [0, 7, i32::MAX.into(), i32::MIN.into(), -1] {
            let node = Node { id: ClaimId::random(), limit: Limit::SHARED, number };
            assert_eq!(Node::parse(&node.path("/a_b/locks/c_d")), Some(node));
            assert_eq!(Node::parse(&node.handover("/a_b/locks/c_d")), None);
        }
    }

    #[test]
    fn a_name_that_only_resembles_a_claim_is_none() {
        let id = "00b7c4a9e1f2436d8c5b3a7e9d0f1c62";
        assert!(Node::parse(&format!("{id}_1_0000000007")).is_some());
        for name in [
            format!("{id}_1_7"),
            format!("{id}_01_0000000007"),
            format!("{}_1_0000000007", id.to_uppercase()),
        ] {
            assert_eq!(Node::parse(&name), None, "{name}");
        }
    }

    #[test]
    fn roots_that_cannot_be_used_are_refused() {
        for (path, namespace) in [(None, "zookeeper"), (Some("a//b"), "shop"), (Some("a/.."), "shop")] {
            let mut settings = Settings::default();
            settings.path = path.map(String::from);
            settings.namespace = namespace.into();
            assert!(Layout::new(&settings).is_err(), "{path:?} {namespace}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_name_is_no_claim_or_spells_its_node(name in "[+é]?[0-9a-f]{31,32}_[-+]?[0-9]{1,11}_[-+é]?[0-9]{9,20}") {
            prop_assert!(Node::parse(&name).is_none_or(|node| node.path("")[1..] == name));
        }
    }
}
