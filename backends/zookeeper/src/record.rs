//! The namespace's record, and the nodes that last between locks.

use std::sync::Arc;

use futures_util::future::{OptionFuture, join, try_join_all};
use leasehold_core::backend::Record;
use leasehold_core::{Error, ErrorKind, Result};
use zookeeper_client::{Client, CreateMode, Error as ZkError};

use crate::connection::{Link, TxnResult, Write, refusal};
use crate::ensemble::Ensemble;
use crate::layout::Layout;
use crate::{queue, session_task};

/// How many deletes are under way at once, few enough for the last to be answered in time.
const DELETES_AT_ONCE: usize = 256;
/// The data of a namespace's node that was made only to hold a throwaway one. The first record clears it.
const BORROWED: &str = "scratch";

/// Every round of renewals does this, so a record that has not changed takes one round trip.
pub async fn read(ensemble: &Arc<Ensemble>) -> Result<Option<Record>> {
    let layout = &ensemble.layout;
    let link = session_task::any_link(ensemble).await?;
    let last_version = *ensemble.record_version.lock();
    // A member can lag. The reads behind this check see every write that came before it.
    let has_root = link.check(&layout.root);
    let unchanged = OptionFuture::from(last_version.map(|version| read_version(layout, &link, version)));
    let (has_root, unchanged) = join(has_root, unchanged).await;
    if !has_root? {
        require_chroot(layout, &link).await?;
        return Ok(None);
    }
    let mut record = unchanged.transpose()?.flatten();
    while record.is_none() {
        let children = queue::children(&link, &layout.root).await?;
        let Some(version) = children.iter().find_map(|child| Layout::record_version(child)) else { break };
        *ensemble.record_version.lock() = Some(version);
        record = read_version(layout, &link, version).await?;
    }
    Ok(record)
}

async fn read_version(layout: &Layout, link: &Link, version: u64) -> Result<Option<Record>> {
    let node = link.ask(&layout.record(version), Client::get_data).await?;
    Ok(node.map(|(text, _)| Record::new(version, String::from_utf8_lossy(&text))))
}

pub async fn write(ensemble: &Arc<Ensemble>, expected: Option<u64>, text: &str) -> Result<bool> {
    let layout = &ensemble.layout;
    let link = session_task::any_link(ensemble).await?;
    ensemble.anchor.ensure(layout, &link).await?;
    let condition = match expected {
        Some(version) => Write::Delete(layout.record(version)),
        None => {
            create_parents(layout, &link).await?;
            match link.ask(&layout.root, Client::get_children).await? {
                // Of two clients that both saw no record, only the first finds the root unchanged.
                Some((children, stat)) if children.iter().all(|it| Layout::record_version(it).is_none()) => {
                    Write::Set(layout.root.clone(), String::new(), Some(stat.version))
                }
                _ => return Ok(false),
            }
        }
    };
    let writes =
        [condition, Write::Create(layout.record(fastrand::u64(..)), CreateMode::Persistent, text.into())];
    match link.commit(&writes).await? {
        TxnResult::Applied(_) => Ok(true),
        TxnResult::Refused(_, ZkError::NoNode | ZkError::BadVersion) => Ok(false),
        TxnResult::Refused(index, error) => Err(refusal(&writes, index, error)),
    }
}

/// Creates only what is missing, so that a login needs no right above a namespace that was made for it.
pub async fn create_parents(layout: &Layout, link: &Link) -> Result<()> {
    let Layout { namespace, root, locks, .. } = layout;
    let outer = (namespace != root).then_some((namespace, BORROWED));
    for (path, data) in outer.into_iter().chain([(root, ""), (locks, "")]) {
        let create = Write::Create(path.clone(), CreateMode::Persistent, data.into());
        if !link.check(path).await?
            && let Err(error) = link.write(create, &[ZkError::NodeExists]).await
        {
            return require_chroot(layout, link).await.and(Err(error));
        }
    }
    Ok(())
}

/// A mistyped chroot would give this client locks of its own, so it is never created.
pub async fn require_chroot(layout: &Layout, link: &Link) -> Result<()> {
    let chroot = &layout.chroot;
    if chroot.is_empty() {
        return Ok(());
    }
    match link.ask(chroot, Client::check_stat).await.map(Option::flatten) {
        Ok(None) => Err(Error::misconfigured(format_args!(
            "the chroot {chroot} does not exist; create it, or correct the endpoints"
        ))),
        // From 3.9 on it takes a right to learn of a node, but only if that exists.
        Err(error) if error.kind() != ErrorKind::Denied => Err(error),
        _ => Ok(()),
    }
}

pub async fn erase(ensemble: &Arc<Ensemble>) -> Result<()> {
    let layout = &ensemble.layout;
    let link = session_task::any_link(ensemble).await?;
    link.check(&layout.root).await?;
    ensemble.history.forget();
    // The index of marks is the only tree there, apart from containers that are in use.
    delete_tree(&link, layout.mark_index()).await?;
    delete_children(&link, &layout.locks, |_| true).await?;
    delete(&link, layout.locks.clone()).await?;
    delete_children(&link, &layout.root, |child| Layout::record_version(child).is_some()).await?;
    delete(&link, layout.root.clone()).await?;
    let namespace = link.ask(&layout.namespace, Client::get_data).await;
    if namespace.is_ok_and(|node| node.is_some_and(|(data, _)| data == BORROWED.as_bytes())) {
        let in_use = [ZkError::NotEmpty, ZkError::NoNode, ZkError::NoAuth];
        link.write(Write::Delete(layout.namespace.clone()), &in_use).await?;
    }
    Ok(())
}

async fn delete_children(link: &Link, parent: &str, is_ours: impl Fn(&str) -> bool) -> Result<()> {
    let mut children = queue::children(link, parent).await?;
    children.retain(|child| is_ours(child));
    for chunk in children.chunks(DELETES_AT_ONCE) {
        try_join_all(chunk.iter().map(|child| delete(link, format!("{parent}/{child}")))).await?;
    }
    Ok(())
}

async fn delete_tree(link: &Link, top: String) -> Result<()> {
    let mut levels = Vec::new();
    let mut level = vec![top];
    while !level.is_empty() {
        let mut below = Vec::new();
        for (parent, children) in level.iter().zip(queue::children_of_each(link, &level).await?) {
            below.extend(children?.iter().map(|child| format!("{parent}/{child}")));
        }
        levels.push(level);
        level = below;
    }
    for level in levels.iter().rev() {
        for chunk in level.chunks(DELETES_AT_ONCE) {
            try_join_all(chunk.iter().map(|path| delete(link, path.clone()))).await?;
        }
    }
    Ok(())
}

async fn delete(link: &Link, path: String) -> Result<()> {
    let write = [Write::Delete(path.clone())];
    match link.commit(&write).await? {
        TxnResult::Applied(_) | TxnResult::Refused(_, ZkError::NoNode) => Ok(()),
        TxnResult::Refused(_, ZkError::NotEmpty) => {
            Err(Error::new(ErrorKind::Busy, format_args!("{path} is still in use")))
        }
        TxnResult::Refused(_, error) => Err(write[0].refusal(error)),
    }
}
