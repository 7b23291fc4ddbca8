//! The namespace's record, and the nodes that last between locks.

use std::sync::Arc;

use futures_util::future::join_all;
use leasehold_core::backend::Record;
use leasehold_core::{Error, ErrorKind, Result};
use zookeeper_client::{CreateMode, Error as ZkError};

use crate::backend::Store;
use crate::connection::{Link, Verdict};
use crate::error::{found, translate};
use crate::layout::Layout;
use crate::queue;

/// How many deletes are under way at once, few enough for the last to be answered in time.
const DELETES_AT_ONCE: usize = 256;

pub async fn read(store: &Arc<Store>) -> Result<Option<Record>> {
    let (link, layout) = (store.link().await?, &store.layout);
    if !link.check(&layout.root).await? {
        return require_chroot(layout, &link).await.map(|()| None);
    }
    loop {
        let children = queue::children(&link, &layout.root).await?;
        let Some(version) = children.iter().find_map(|child| Layout::record_version(child)) else {
            return Ok(None);
        };
        let path = layout.record(version);
        if let Some((text, _)) = found(link.call(|client| client.get_data(&path)).await)? {
            return Ok(Some(Record::new(version, String::from_utf8_lossy(&text))));
        }
    }
}

pub async fn write(store: &Arc<Store>, expected: Option<u64>, text: &str) -> Result<bool> {
    let (link, layout) = (store.link().await?, &store.layout);
    let mut root_version = None;
    if expected.is_none() {
        create_parents(layout, &link).await?;
        let root = link.call(|client| client.get_children(&layout.root));
        let (children, stat) = root.await.map_err(translate)?;
        if children.iter().any(|child| Layout::record_version(child).is_some()) {
            return Ok(false);
        }
        root_version = Some(stat.version);
    }
    let verdict = link.commit(|writer| {
        match expected {
            Some(version) => writer.add_delete(&layout.record(version), None)?,
            // Of two clients that both saw no record, only the first finds the root unchanged.
            None => writer.add_set_data(&layout.root, &[], root_version)?,
        }
        let options = layout.options(CreateMode::Persistent);
        writer.add_create(&layout.record(fastrand::u64(..)), text.as_bytes(), &options)
    });
    match verdict.await? {
        Verdict::Applied(_) => Ok(true),
        Verdict::Refused(_, ZkError::NoNode | ZkError::BadVersion) => Ok(false),
        Verdict::Refused(_, error) => Err(translate(error)),
    }
}

/// Creates only what is missing, so that a login needs no right above a namespace that was made for it.
pub async fn create_parents(layout: &Layout, link: &Link) -> Result<()> {
    let options = layout.options(CreateMode::Persistent);
    for path in [&layout.root, &layout.locks] {
        if !link.check(path).await? {
            match link.call(|client| client.create(path, &[], &options)).await {
                Ok(_) | Err(ZkError::NodeExists) => {}
                Err(ZkError::NoAuth) => {
                    let advice = format_args!("this client may not create {path}; create it for its login");
                    return Err(Error::new(ErrorKind::Denied, advice));
                }
                Err(error) => return require_chroot(layout, link).await.and(Err(translate(error))),
            }
        }
    }
    Ok(())
}

/// A mistyped chroot would give this client locks of its own, so it is never created.
pub async fn require_chroot(layout: &Layout, link: &Link) -> Result<()> {
    let chroot = &layout.chroot;
    if chroot.is_empty() || link.call(|client| client.check_stat(chroot)).await.map_err(translate)?.is_some()
    {
        return Ok(());
    }
    Err(Error::misconfigured(format_args!(
        "the chroot {chroot} does not exist; create it, or correct the endpoints"
    )))
}

pub async fn erase(store: &Arc<Store>) -> Result<()> {
    let (link, layout) = (store.link().await?, &store.layout);
    link.check(&layout.root).await?;
    for parent in [&layout.locks, &layout.root] {
        let children = queue::children(&link, parent).await?;
        let ours = |child: &&String| parent == &layout.locks || Layout::record_version(child).is_some();
        let mut paths: Vec<_> =
            children.iter().filter(ours).map(|child| format!("{parent}/{child}")).collect();
        paths.push(parent.clone());
        for chunk in paths.chunks(DELETES_AT_ONCE) {
            let deletes = chunk.iter().map(|path| link.call(move |client| client.delete(path, None)));
            for (path, deleted) in chunk.iter().zip(join_all(deletes).await) {
                if deleted == Err(ZkError::NotEmpty) {
                    return Err(Error::new(ErrorKind::Busy, format_args!("{path} is still in use")));
                }
                found(deleted)?;
            }
        }
    }
    Ok(())
}
