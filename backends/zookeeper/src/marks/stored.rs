//! Reads, replaces and deletes the nodes of marks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::{join, join_all};
use leasehold_core::backend::{ClaimId, StoredMark, decode_name};
use leasehold_core::{ErrorKind, Result};
use zookeeper_client::{Client, Error as ZkError, Stat};

use super::index;
use crate::clock::{self, since_epoch};
use crate::connection::{Link, TxnResult, Write, refusal};
use crate::ensemble::Ensemble;
use crate::layout::{Layout, MARK, seal};
use crate::queue;

/// The data of a mark's node.
pub struct MarkData<'a> {
    pub stamp: ClaimId,
    pub keep: Duration,
    pub details: &'a str,
}

impl<'a> MarkData<'a> {
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let (stamp, rest) = str::from_utf8(data).ok()?.split_once(' ')?;
        let (keep, details) = rest.split_once(' ')?;
        Some(Self { stamp: stamp.parse().ok()?, keep: Duration::from_millis(keep.parse().ok()?), details })
    }

    pub fn text(&self) -> String {
        format!("{} {} {}", self.stamp, self.keep.as_millis(), self.details)
    }

    /// How much longer the mark lasts, given its node's stat.
    pub fn left(&self, stat: &Stat, now: Duration) -> Duration {
        let age = now.saturating_sub(since_epoch(stat.ctime));
        self.keep.saturating_sub(age)
    }
}

pub enum Replaced {
    /// With the stamp of the mark that was there.
    Done(Option<ClaimId>),
    /// The one of `writes` with this index was refused.
    Refused(usize, ZkError),
}

/// Deletes a name's mark and its entry, if it has one, and does `writes` in the mark's transaction.
pub async fn replace(layout: &Layout, link: &Link, name: &str, writes: &[Write]) -> Result<Replaced> {
    let path = layout.mark(name);
    // A seal that is missing was deleted by hand only if its mark is still there afterwards.
    let mut unsealed = None;
    loop {
        let found = link.ask(&path, Client::get_data).await?;
        let stamp = found.as_ref().and_then(|(data, _)| MarkData::parse(data)).map(|mark| mark.stamp);
        let mut all = Vec::new();
        if let Some(stamp) = stamp.filter(|_| stamp != unsealed) {
            all.push(Write::Delete(seal(&path, stamp)));
        }
        if found.is_some() {
            all.push(Write::Delete(path.clone()));
        }
        let deletes = all.len();
        all.extend_from_slice(writes);
        if all.is_empty() {
            return Ok(Replaced::Done(None));
        }
        match link.commit(&all).await? {
            TxnResult::Applied(_) => {
                if let Some(stamp) = stamp {
                    // An entry that stays is deleted when it is due.
                    let _ = link.commit(&[Write::Delete(index::entry(layout, name, stamp))]).await;
                }
                return Ok(Replaced::Done(stamp));
            }
            TxnResult::Refused(index, error) if index >= deletes => {
                return Ok(Replaced::Refused(index - deletes, error));
            }
            TxnResult::Refused(_, ZkError::NoNode) => unsealed = stamp,
            TxnResult::Refused(index, error) => return Err(refusal(&all, index, error)),
        }
    }
}

/// Queues the deletion of a mark that has ended. The seal is this mark's alone, so a newer one at its path is spared.
pub fn delete_ended<'a>(
    link: &'a Link,
    path: &str,
    stamp: ClaimId,
) -> impl Future<Output = Result<TxnResult>> + use<'a> {
    link.commit(&[Write::Delete(seal(path, stamp)), Write::Delete(path.into())])
}

/// The marks among these children of the containers' parent that have not ended. Deletes the others.
///
/// A read that `decides` whether work runs fails on any denial. Otherwise what is denied is passed over.
pub async fn read(
    ensemble: &Ensemble,
    link: &Link,
    children: &[String],
    decides: bool,
) -> Result<Vec<StoredMark>> {
    let layout = &ensemble.layout;
    let paths: Vec<_> = children.iter().map(|child| format!("{}/{child}", layout.locks)).collect();
    let mut found = Vec::new();
    for ((child, path), content) in children.iter().zip(&paths).zip(queue::contents(link, &paths).await?) {
        let content = if decides { content? } else { content.unwrap_or(None) };
        let name = child.strip_suffix(MARK).and_then(decode_name);
        if let (Some(name), Some((data, stat))) = (name, content) {
            found.push((name, path, data, stat));
        }
    }
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let leaders_time = match clock::now(ensemble, link).await {
        // A login that may only read gets its listing by its own clock, and deletes nothing by that.
        Err(error) if !decides && error.kind() == ErrorKind::Denied => None,
        now => Some(now?),
    };
    let now =
        leaders_time.unwrap_or_else(|| SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
    let mut marks = Vec::new();
    let mut deletes = Vec::new();
    for (name, path, data, stat) in found {
        let Some(mark) = MarkData::parse(&data) else { continue };
        let left = mark.left(&stat, now);
        if !left.is_zero() {
            marks.push(StoredMark::new(name, mark.details.into(), left));
        } else if leaders_time.is_some() {
            let entry = Write::Delete(index::entry(layout, &name, mark.stamp));
            deletes.push(join(delete_ended(link, path, mark.stamp), link.commit(&[entry])));
        }
    }
    // A mark that stays is found again.
    join_all(deletes).await;
    Ok(marks)
}
