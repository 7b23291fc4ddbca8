//! Deletes marks as they end.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold_core::backend::Moment;
use leasehold_core::{ErrorKind, Result};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::index::Folder;
use super::stored::{self, MarkData};
use crate::connection::{Link, Write};
use crate::ensemble::Ensemble;
use crate::layout::MARK;
use crate::{clock, queue, session_task};

/// Few enough that a heartbeat behind their deletes is answered in time.
const MARKS_PER_PAGE: usize = 256;
/// The least time between two collections. Up to as much again is added, so that one client of many does the work.
const REST: Duration = Duration::from_secs(1);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// A client that has set marks for this long reads all of them once, for the sake of those that have no entry.
const FULL_SWEEP_AFTER: Duration = Duration::from_secs(5 * 60);

/// The task of a client that has set a mark. It ends when this is dropped.
pub struct Collector {
    /// When the next collection is due.
    due: watch::Sender<Option<Moment>>,
    _task: AbortOnDropHandle<()>,
}

impl Collector {
    pub fn start(ensemble: &Arc<Ensemble>) -> Self {
        let due = watch::Sender::new(None);
        let sweep_at = ensemble.runtime.now() + FULL_SWEEP_AFTER;
        let task = ensemble.runtime.spawn(run(ensemble.clone(), due.clone(), sweep_at));
        Self { due, _task: AbortOnDropHandle::new(task) }
    }

    /// Has a collection begin no later than this.
    pub fn collect_by(&self, moment: Moment) {
        bring_forward(&self.due, moment);
    }
}

async fn run(ensemble: Arc<Ensemble>, due: watch::Sender<Option<Moment>>, sweep_at: Moment) {
    let runtime = &ensemble.runtime;
    let mut changes = due.subscribe();
    let mut sweep_at = Some(sweep_at);
    loop {
        let next = changes.borrow_and_update().into_iter().chain(sweep_at).min();
        tokio::select! {
            biased;
            _ = changes.changed() => continue,
            () = runtime.sleep(next.map_or(Duration::MAX, |next| next - runtime.now())) => due.send_replace(None),
        };
        let round = async {
            if sweep_at.is_some_and(|moment| moment <= runtime.now()) {
                sweep(&ensemble).await?;
                sweep_at = None;
            }
            collect(&ensemble).await
        };
        let rest = match round.await {
            Ok(next) => {
                if let Some(next) = next {
                    bring_forward(&due, runtime.now() + next);
                }
                REST
            }
            Err(error) if error.kind() == ErrorKind::Closed => return,
            Err(_) => {
                bring_forward(&due, runtime.now());
                REST_AFTER_FAILURE
            }
        };
        runtime.sleep(rest.mul_f32(1.0 + fastrand::f32())).await;
    }
}

fn bring_forward(due: &watch::Sender<Option<Moment>>, moment: Moment) {
    due.send_if_modified(|due| {
        let is_sooner = due.is_none_or(|due| moment < due);
        if is_sooner {
            *due = Some(moment);
        }
        is_sooner
    });
}

/// Deletes the marks that the index shows as due. Returns how long it is at least until the next is, if there is one.
pub async fn collect(ensemble: &Arc<Ensemble>) -> Result<Option<Duration>> {
    let link = session_task::any_link(ensemble).await?;
    let now = clock::now(ensemble, &link).await?;
    collect_folder(ensemble, &link, &Folder::default(), now).await
}

async fn collect_folder(
    ensemble: &Ensemble,
    link: &Link,
    folder: &Folder,
    now: Duration,
) -> Result<Option<Duration>> {
    let path = folder.path(&ensemble.layout);
    let mut children = match queue::children(link, &path).await {
        // It is another login's.
        Err(error) if error.kind() == ErrorKind::Denied => return Ok(None),
        children => children?,
    };
    let mut next = None;
    if folder.holds_entries() {
        // Clients that collect at the same time then seldom delete the same mark.
        fastrand::shuffle(&mut children);
        for entries in children.chunks(MARKS_PER_PAGE) {
            next = next.or(collect_entries(ensemble, link, folder, entries, now).await?);
        }
    } else {
        children.sort_unstable();
        for (below, begins) in children.iter().filter_map(|child| folder.below(child)) {
            if begins > now {
                return Ok(next.or(Some(begins - now)));
            }
            next = next.or(Box::pin(collect_folder(ensemble, link, &below, now)).await?);
        }
    }
    if next.is_none() {
        // This is refused if a mark has joined the folder meanwhile.
        link.commit(&[Write::Delete(path)]).await?;
    }
    Ok(next)
}

/// Deletes entries with their marks. If one of those has not quite ended, it stays, and this returns what it has left.
async fn collect_entries(
    ensemble: &Ensemble,
    link: &Link,
    folder: &Folder,
    entries: &[String],
    now: Duration,
) -> Result<Option<Duration>> {
    let layout = &ensemble.layout;
    let known: Vec<_> =
        entries.iter().filter_map(|entry| Some((entry, folder.mark_of(layout, entry)?))).collect();
    let paths: Vec<_> = known.iter().map(|(_, (_, path))| path.clone()).collect();
    let contents = queue::contents(link, &paths).await?;
    let mut next = None;
    let mut mark_deletes = Vec::new();
    let mut entry_deletes = Vec::new();
    for ((entry, (stamp, path)), content) in known.into_iter().zip(contents) {
        // A mark that this login may not read is left to one that may.
        let Ok(content) = content else { continue };
        if let Some((data, stat)) = &content
            && let Some(mark) = MarkData::parse(data).filter(|mark| mark.stamp == stamp)
        {
            let left = mark.left(stat, now);
            if !left.is_zero() {
                next = Some(left);
                continue;
            }
            mark_deletes.push(stored::delete_ended(link, &path, stamp));
        }
        entry_deletes.push(link.commit(&[Write::Delete(format!("{}/{entry}", folder.path(layout)))]));
    }
    try_join_all(mark_deletes).await?;
    try_join_all(entry_deletes).await?;
    Ok(next)
}

/// Reads every mark, which deletes those that have ended.
async fn sweep(ensemble: &Arc<Ensemble>) -> Result<()> {
    let link = session_task::any_link(ensemble).await?;
    let mut children = queue::children(&link, &ensemble.layout.locks).await?;
    children.retain(|child| child.ends_with(MARK));
    for page in children.chunks(MARKS_PER_PAGE) {
        stored::read(ensemble, &link, page, false).await?;
    }
    Ok(())
}
