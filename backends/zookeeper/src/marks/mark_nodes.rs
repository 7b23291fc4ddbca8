//! The [`Marks`] themselves.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use leasehold_core::backend::{Claim, Marks, Scan, StoredMark, async_trait};
use leasehold_core::{Error, Result};
use zookeeper_client::{CreateMode, Error as ZkError};

use super::collector::{self, Collector};
use super::index::{self, Folder};
use super::stored::{self, MarkData, Replaced};
use crate::claims::Stage;
use crate::connection::{Link, TxnResult, Write, refusal};
use crate::ensemble::Ensemble;
use crate::inspect::{self, Kind};
use crate::layout::{Node, seal};
use crate::{clock, session_task};

/// How often a folder of the index may be missing, or be collected again, before the caller is told to try again.
const MOST_ATTEMPTS: usize = 8;

pub struct MarkNodes {
    ensemble: Arc<Ensemble>,
    collector: OnceLock<Collector>,
}

impl MarkNodes {
    pub fn new(ensemble: Arc<Ensemble>) -> Self {
        Self { ensemble, collector: OnceLock::new() }
    }

    /// Replaces a name's mark if the claim's node exists. Returns whether it did.
    async fn write(&self, link: &Link, name: &str, claim_node: String, mark: &MarkData<'_>) -> Result<bool> {
        const CHECK: usize = 0;
        const ENTRY: usize = 3;
        let layout = &self.ensemble.layout;
        let path = layout.mark(name);
        let mut writes = vec![
            Write::Check(claim_node),
            Write::Create(seal(&path, mark.stamp), CreateMode::Persistent, String::new()),
            Write::Create(path, CreateMode::Persistent, mark.text()),
            Write::Create(index::entry(layout, name, mark.stamp), CreateMode::Persistent, String::new()),
        ];
        for _ in 0..MOST_ATTEMPTS {
            match stored::replace(layout, link, name, &writes).await? {
                Replaced::Done(_) => return Ok(true),
                Replaced::Refused(CHECK, ZkError::NoNode) => return Ok(false),
                Replaced::Refused(ENTRY, ZkError::NoNode) => {
                    // Each is a transaction of its own, since those that exist are refused.
                    let creates = Folder::above(mark.stamp)
                        .map(|folder| link.commit(&create_folder(folder.path(layout))));
                    let results = try_join_all(creates).await?;
                    if results.iter().any(is_barred) {
                        writes.truncate(ENTRY);
                    }
                }
                // A mark without an entry is better than none.
                Replaced::Refused(ENTRY, _) => writes.truncate(ENTRY),
                Replaced::Refused(index, error) => return Err(refusal(&writes, index, error)),
            }
        }
        Err(Error::unavailable("the index of marks keeps changing"))
    }

    /// Has the marks collected once the one that was just set has ended.
    async fn collect_after(&self, keep: Duration) {
        let Ensemble { dialer, runtime, .. } = &*self.ensemble;
        let is_first = self.collector.get().is_none();
        let collector = self.collector.get_or_init(|| Collector::start(&self.ensemble));
        collector.collect_by(runtime.now() + keep);
        if !is_first {
            return;
        }
        // A process that runs one job is gone before its own mark ends, so it collects those before it.
        let patience = dialer.settings.request_timeout / 4;
        match runtime.timeout(patience, collector::collect(&self.ensemble)).await {
            Ok(None) => {}
            Ok(Some(next)) => collector.collect_by(runtime.now() + next),
            Err(_) => collector.collect_by(runtime.now()),
        }
    }
}

/// The writes that make a folder of the index. The server collects only a container that has had a child, so it gets
/// one at once: the mark that it is made for may never be written.
fn create_folder(path: String) -> [Write; 3] {
    let child = format!("{path}/used");
    [
        Write::Create(path, CreateMode::Container, String::new()),
        Write::Create(child.clone(), CreateMode::Persistent, String::new()),
        Write::Delete(child),
    ]
}

/// Whether an ACL or a quota was in the way of a folder.
fn is_barred(result: &TxnResult) -> bool {
    matches!(result, TxnResult::Refused(_, ZkError::NoAuth | ZkError::QuotaExceeded))
}

#[async_trait]
impl Marks for MarkNodes {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let Ensemble { layout, claims, anchor, .. } = &*self.ensemble;
        let Some((_, Stage::Placed { number, .. })) = claims.find(claim.id()) else { return Ok(false) };
        let claim_node = Node::of(claim, number).path(&layout.container(claim.name()));
        let link = session_task::any_link(&self.ensemble).await?;
        anchor.ensure(layout, &link).await?;
        let end = clock::now(&self.ensemble, &link).await?.saturating_add(keep);
        let mark = MarkData { stamp: index::stamp(end)?, keep, details };
        let was_set = self.write(&link, claim.name(), claim_node, &mark).await?;
        self.collect_after(keep).await;
        Ok(was_set)
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        let link = session_task::any_link(&self.ensemble).await?;
        let (children, next) = inspect::page(&self.ensemble.layout, &link, scan, Kind::Marks).await?;
        let marks = stored::read(&self.ensemble, &link, &children, matches!(scan, Scan::Name(_))).await?;
        Ok((marks, next))
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        let (marks, _) = self.read(&Scan::Name(name.into())).await?;
        if marks.is_empty() {
            return Ok(false);
        }
        let layout = &self.ensemble.layout;
        let link = session_task::any_link(&self.ensemble).await?;
        if let Replaced::Done(Some(stamp)) = stored::replace(layout, &link, name, &[]).await? {
            // The server would take a minute for each level. A folder that is not empty refuses.
            let folders = Folder::above(stamp).into_iter().rev();
            join_all(folders.map(|folder| link.commit(&[Write::Delete(folder.path(layout))]))).await;
        }
        Ok(true)
    }
}
