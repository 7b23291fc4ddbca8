//! The limits of names and labels.

use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Error, Result};

/// The longest name of a lock, in bytes of UTF-8.
pub const MAX_NAME_BYTES: usize = 512;
/// The longest label, in bytes of UTF-8.
pub const MAX_LABEL_BYTES: usize = 256;
/// The most locks that one request can take.
pub const MAX_LOCKS_PER_REQUEST: usize = 128;

pub(crate) type Names = SmallVec<[Arc<str>; 1]>;

pub(crate) fn checked_name(name: &str) -> Result<Arc<str>> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(name.into()),
        bytes => {
            Err(Error::invalid(format_args!("a lock's name is 1 to {MAX_NAME_BYTES} bytes, not {bytes}")))
        }
    }
}

pub(crate) fn checked_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Names> {
    let mut distinct = BTreeSet::new();
    for name in names {
        distinct.insert(checked_name(name.as_ref())?);
        if distinct.len() > MAX_LOCKS_PER_REQUEST {
            return Err(Error::invalid(format_args!(
                "a request takes at most {MAX_LOCKS_PER_REQUEST} locks"
            )));
        }
    }
    if distinct.is_empty() {
        return Err(Error::invalid("a request needs at least one name"));
    }
    Ok(distinct.into_iter().collect())
}
