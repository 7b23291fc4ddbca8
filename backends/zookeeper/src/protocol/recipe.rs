//! What Curator's and kazoo's mutexes store: ephemeral sequential children of the lock's path, in the order of their
//! numbers. Each library knows its contenders by a marker directly before the number.

use leasehold_core::backend::ClaimId;
use leasehold_core::{Error, ErrorKind, Result};

/// What the names of leasehold's nodes start with. Both libraries allow any prefix.
const OWN: &str = "leasehold-";
/// Those of both libraries' mutexes and read-write locks. Waiting for all of them is safe beside any.
const MARKERS: [&str; 5] = ["-lock-", "__lock__", "__rlock__", "__READ__", "__WRIT__"];

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Curator,
    Kazoo,
}

impl Library {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "curator" => Ok(Self::Curator),
            "kazoo" => Ok(Self::Kazoo),
            _ => Err(Error::misconfigured("protocol: on ZooKeeper it is \"curator\" or \"kazoo\"")),
        }
    }

    /// The path of a claim's node, without the number.
    pub fn stem(self, lock: &str, id: ClaimId) -> String {
        format!("{lock}/{OWN}{id}{}", if self == Self::Curator { "-lock-" } else { "__lock__" })
    }
}

/// The number of a contender for a lock, from its name or path.
pub fn number(node: &str) -> Option<i64> {
    // Without protection, a name of Curator's begins with `lock-`.
    let name = format!("-{}", node.rsplit('/').next()?);
    MARKERS
        .iter()
        .find_map(|marker| name.rsplit_once(marker).filter(|(_, digits)| digits.len() >= 10)?.1.parse().ok())
}

/// The id and number of a node of leasehold's, from its name or path.
pub fn own(node: &str) -> Option<(ClaimId, i64)> {
    node.rsplit('/').next()?.strip_prefix(OWN)?.get(..32)?.parse().ok().zip(number(node))
}

/// The contenders among a lock's children, front first.
pub fn contenders(children: &[String]) -> Vec<(i64, &str)> {
    let mut contenders: Vec<_> =
        children.iter().filter_map(|child| Some((number(child)?, &**child))).collect();
    contenders.sort_unstable();
    contenders
}

/// Fails unless the server takes this absolute path as it is written, and outside its own node.
pub fn check_path(path: &str) -> Result<()> {
    let is_refused =
        |it| matches!(it, '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    let mut steps = path.split('/').skip(1);
    let cause = if path.contains(is_refused) {
        "ZooKeeper allows no control characters or emoji"
    } else if steps.clone().any(|step| matches!(step, "" | "." | "..")) {
        "a part between slashes is empty, or only dots"
    } else if steps.next() == Some("zookeeper") {
        "that is the server's own node"
    } else {
        return Ok(());
    };
    Err(Error::new(
        ErrorKind::InvalidInput,
        format_args!("the other library's lock cannot be at {path:?}: {cause}"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_whose_name_ends_like_a_marker_is_no_contender() {
        let nodes = ["lock-0000000042", "_c_1f-lock-0000000042", "1f__lock__0000000042", "block-0000000042"];
        assert_eq!(nodes.map(number), [Some(42), Some(42), Some(42), None]);
    }
}
