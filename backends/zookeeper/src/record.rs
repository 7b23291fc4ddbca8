//! The namespace's record, and the nodes that last between locks.

use std::sync::Arc;

use futures_util::future::try_join_all;
use leasehold_core::backend::Record;
use leasehold_core::{Error, ErrorKind, Result};
use zookeeper_client::{Client, CreateMode, Error as ZkError};

use crate::connection::{Link, Verdict, Write, refusal};
use crate::ensemble::Ensemble;

use crate::layout::Layout;
use crate::{keeper, queue};

/// How many deletes are under way at once, few enough for the last to be answered in time.
const DELETES_AT_ONCE: usize = 256;
/// The data of a namespace's node that was made only to hold a throwaway one. The first record clears it.
const BORROWED: &str = "scratch";

pub async fn read(ensemble: &Arc<Ensemble>) -> Result<Option<Record>> {
    let (link, layout) = (keeper::link(ensemble).await?, &ensemble.layout);
    if !link.check(&layout.root).await? {
        return require_chroot(layout, &link).await.map(|()| None);
    }
    loop {
        let children = queue::children(&link, &layout.root).await?;
        let Some(version) = children.iter().find_map(|child| Layout::record_version(child)) else {
            return Ok(None);
        };
        if let Some((text, _)) = link.ask(&layout.record(version), Client::get_data).await? {
            return Ok(Some(Record::new(version, String::from_utf8_lossy(&text))));
        }
    }
}

pub async fn write(ensemble: &Arc<Ensemble>, expected: Option<u64>, text: &str) -> Result<bool> {
    let (link, layout) = (keeper::link(ensemble).await?, &ensemble.layout);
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
        Verdict::Applied(_) => Ok(true),
        Verdict::Refused(_, ZkError::NoNode | ZkError::BadVersion) => Ok(false),
        Verdict::Refused(index, error) => Err(refusal(&writes, index, error)),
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
    let (link, layout) = (keeper::link(ensemble).await?, &ensemble.layout);
    link.check(&layout.root).await?;
    for parent in [&layout.locks, &layout.root] {
        let mut children = queue::children(&link, parent).await?;
        children.retain(|child| parent == &layout.locks || Layout::record_version(child).is_some());
        for chunk in children.chunks(DELETES_AT_ONCE) {
            try_join_all(chunk.iter().map(|child| delete(&link, format!("{parent}/{child}")))).await?;
        }
        delete(&link, parent.clone()).await?;
    }
    let namespace = link.ask(&layout.namespace, Client::get_data).await;
    if namespace.is_ok_and(|node| node.is_some_and(|(data, _)| data == BORROWED.as_bytes())) {
        let in_use = [ZkError::NotEmpty, ZkError::NoNode, ZkError::NoAuth];
        link.write(Write::Delete(layout.namespace.clone()), &in_use).await?;
    }
    Ok(())
}

async fn delete(link: &Link, path: String) -> Result<()> {
    let write = [Write::Delete(path.clone())];
    match link.commit(&write).await? {
        Verdict::Applied(_) | Verdict::Refused(_, ZkError::NoNode) => Ok(()),
        Verdict::Refused(_, ZkError::NotEmpty) => {
            Err(Error::new(ErrorKind::Busy, format_args!("{path} is still in use")))
        }
        Verdict::Refused(_, error) => Err(write[0].refusal(error)),
    }
}
