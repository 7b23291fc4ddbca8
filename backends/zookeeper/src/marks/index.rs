//! The index of marks by their ends, which lets a client find those that have ended without listing all.
//!
//! A mark's stamp begins with the second in which it is due for deletion. Those ten hex digits are the path of its
//! entry, through three levels of containers, so no listing has more than some hundred names besides entries:
//!
//! ```text
//! INDEX/006b36/2f/a0/REST_NAME
//! ```
//!
//! An entry only says where to look. Whether a mark has ended is read from the mark.

use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::{ClaimId, encode_name};

use crate::layout::{Layout, MARK};

/// How many digits of a stamp name a folder of each level.
const LEVELS: [usize; 4] = [0, 6, 8, DUE_DIGITS];
const DUE_DIGITS: usize = 10;
/// Time for the mark to be created after the clock was read.
const MARGIN: Duration = Duration::from_secs(1);

/// A new stamp for a mark that ends about then, since 1970.
pub fn stamp(end: Duration) -> Result<ClaimId> {
    let due = end.saturating_add(MARGIN).as_secs().min((1 << (4 * DUE_DIGITS)) - 1);
    let random = ClaimId::random().to_string();
    format!("{due:0DUE_DIGITS$x}{}", &random[DUE_DIGITS..]).parse()
}

/// A folder of the index, as the hex digits that the stamps below it begin with.
#[derive(Default)]
pub struct Folder(String);

impl Folder {
    /// The folders above a mark's entry, from the index's top down.
    pub fn above(stamp: ClaimId) -> [Self; LEVELS.len()] {
        let stamp = stamp.to_string();
        LEVELS.map(|digits| Self(stamp[..digits].into()))
    }

    pub fn path(&self, layout: &Layout) -> String {
        let mut path = layout.mark_index();
        for step in LEVELS.windows(2).filter_map(|level| self.0.get(level[0]..level[1])) {
            path.push('/');
            path.push_str(step);
        }
        path
    }

    pub fn holds_entries(&self) -> bool {
        self.0.len() == DUE_DIGITS
    }

    /// The folder that a child of this one is, and the first time that it covers. `None` is for a foreign node.
    pub fn below(&self, child: &str) -> Option<(Self, Duration)> {
        let digits = format!("{}{child}", self.0);
        let next_level = LEVELS.into_iter().find(|level| *level > self.0.len())?;
        if digits.len() != next_level {
            return None;
        }
        let first_second = u64::from_str_radix(&format!("{digits:0<DUE_DIGITS$}"), 16).ok()?;
        Some((Self(digits), Duration::from_secs(first_second)))
    }

    /// The stamp and the path of the mark that an entry in this folder stands for.
    pub fn mark_of(&self, layout: &Layout, entry: &str) -> Option<(ClaimId, String)> {
        let (rest, name) = entry.split_once('_')?;
        let stamp = format!("{}{rest}", self.0).parse().ok()?;
        Some((stamp, format!("{}/{name}{MARK}", layout.locks)))
    }
}

/// The path of a mark's entry. A mark whose stamp is all random has none there.
pub fn entry(layout: &Layout, name: &str, stamp: ClaimId) -> String {
    let stamp = stamp.to_string();
    let (due, rest) = stamp.split_at(DUE_DIGITS);
    format!("{}/{rest}_{}", Folder(due.into()).path(layout), encode_name(name))
}

#[cfg(test)]
mod tests {
    use leasehold_core::backend::Settings;

    use super::*;

    #[test]
    fn the_path_of_an_entry_leads_back_to_its_mark_no_earlier_than_that_ends() -> Result<()> {
        let layout = Layout::new(&Settings::default())?;
        let end = Duration::from_millis(1_800_000_000_999);
        let stamp = stamp(end)?;
        let path = entry(&layout, "a_b/c", stamp);
        let mut steps = path.strip_prefix(&layout.mark_index()).unwrap().split('/').skip(1);
        let mut folder = Folder::default();
        let mut due = Duration::ZERO;
        while !folder.holds_entries() {
            (folder, due) = folder.below(steps.next().unwrap()).unwrap();
        }
        assert!(due >= end && due <= end + MARGIN);
        assert_eq!(folder.mark_of(&layout, steps.next().unwrap()), Some((stamp, layout.mark("a_b/c"))));
        assert!(Folder::default().below("notes").is_none());
        Ok(())
    }
}
