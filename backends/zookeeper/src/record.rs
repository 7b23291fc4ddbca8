//! The namespace's record, and the nodes that last between locks.

use std::sync::Arc;

use futures_util::future::try_join_all;
use leasehold_core::backend::Record;
use leasehold_core::{Error, ErrorKind, Result};
use zookeeper_client::{Client, CreateMode, Error as ZkError};

use crate::connection::{Link, Verdict, Write};
use crate::ensemble::Ensemble;
use crate::error::translate;
use crate::layout::Layout;
use crate::{keeper, queue};

/// How many deletes are under way at once, few enough for the last to be answered in time.
const DELETES_AT_ONCE: usize = 256;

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
    let condition = match expected {
        Some(version) => Write::Delete(layout.record(version)),
        None => {
            create_parents(layout, &link).await?;
            match link.ask(&layout.root, Client::get_children).await? {
                // Of two clients that both saw no record, only the first finds the root unchanged.
                Some((children, stat)) if children.iter().all(|it| Layout::record_version(it).is_none()) => {
                    Write::Touch(layout.root.clone(), Some(stat.version))
                }
                _ => return Ok(false),
            }
        }
    };
    let record = Write::Create(layout.record(fastrand::u64(..)), CreateMode::Persistent, text.into());
    match link.commit(&[condition, record]).await? {
        Verdict::Applied(_) => Ok(true),
        Verdict::Refused(_, ZkError::NoNode | ZkError::BadVersion) => Ok(false),
        Verdict::Refused(_, error) => Err(translate(error)),
    }
}

/// Creates only what is missing, so that a login needs no right above a namespace that was made for it.
pub async fn create_parents(layout: &Layout, link: &Link) -> Result<()> {
    for path in [&layout.root, &layout.locks] {
        if !link.check(path).await? {
            match link.commit(&[Write::Create(path.clone(), CreateMode::Persistent, String::new())]).await? {
                Verdict::Applied(_) | Verdict::Refused(_, ZkError::NodeExists) => {}
                Verdict::Refused(_, ZkError::NoAuth) => {
                    let advice = format_args!("this client may not create {path}; create it for its login");
                    return Err(Error::new(ErrorKind::Denied, advice));
                }
                Verdict::Refused(_, error) => {
                    return require_chroot(layout, link).await.and(Err(translate(error)));
                }
            }
        }
    }
    Ok(())
}

/// A mistyped chroot would give this client locks of its own, so it is never created.
pub async fn require_chroot(layout: &Layout, link: &Link) -> Result<()> {
    let chroot = &layout.chroot;
    if chroot.is_empty() || link.ask(chroot, Client::check_stat).await?.flatten().is_some() {
        return Ok(());
    }
    Err(Error::misconfigured(format_args!(
        "the chroot {chroot} does not exist; create it, or correct the endpoints"
    )))
}

pub async fn erase(ensemble: &Arc<Ensemble>) -> Result<()> {
    let (link, layout) = (keeper::link(ensemble).await?, &ensemble.layout);
    link.check(&layout.root).await?;
    for parent in [&layout.locks, &layout.root] {
        let mut children = queue::children(&link, parent).await?;
        children.retain(|child| parent == &layout.locks || Layout::record_version(child).is_some());
        let paths: Vec<_> =
            children.iter().map(|child| format!("{parent}/{child}")).chain([parent.clone()]).collect();
        for chunk in paths.chunks(DELETES_AT_ONCE) {
            let deletes: Vec<_> =
                chunk.iter().map(|path| link.commit(&[Write::Delete(path.clone())])).collect();
            for (path, verdict) in chunk.iter().zip(try_join_all(deletes).await?) {
                match verdict {
                    Verdict::Applied(_) | Verdict::Refused(_, ZkError::NoNode) => {}
                    Verdict::Refused(_, ZkError::NotEmpty) => {
                        return Err(Error::new(ErrorKind::Busy, format_args!("{path} is still in use")));
                    }
                    Verdict::Refused(_, error) => return Err(translate(error)),
                }
            }
        }
    }
    Ok(())
}
