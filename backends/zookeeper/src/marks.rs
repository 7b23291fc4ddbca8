//! Marks, which are persistent nodes: a server with default settings ends no node by time alone.
//!
//! A mark ends at its `ctime` plus its length, and the time now is the `mtime` of a write, so both are the leader's
//! clock. Whoever reads a mark that has ended deletes it, and a client that has set one reads them all as they end.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use leasehold_core::backend::{Claim, ClaimId, Marks, Moment, Scan, StoredMark, async_trait, decode_name};
use leasehold_core::{ErrorKind, Result};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::{Client, CreateMode, Error as ZkError};

use crate::claims::Stage;
use crate::clock::{self, since_epoch};
use crate::connection::{Link, Verdict, Write};
use crate::ensemble::Ensemble;
use crate::layout::{Layout, MARK, Node, seal};
use crate::{inspect, keeper, queue};

const MARKS_PER_PAGE: usize = 256;
/// After a collection, the next waits this long for each mark that is left, so that they cost little however many.
const REST_PER_MARK: Duration = Duration::from_millis(10);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub struct MarkNodes {
    ensemble: Arc<Ensemble>,
    /// When the first mark ends that was set since the last collection began.
    due: watch::Sender<Option<Moment>>,
    collector: OnceLock<AbortOnDropHandle<()>>,
}

impl MarkNodes {
    pub fn new(ensemble: Arc<Ensemble>) -> Self {
        Self { ensemble, due: watch::Sender::new(None), collector: OnceLock::new() }
    }
}

#[async_trait]
impl Marks for MarkNodes {
    async fn set(&self, claim: &Arc<Claim>, details: &str, keep: Duration) -> Result<bool> {
        let Ensemble { layout, claims, runtime, .. } = &*self.ensemble;
        let Some((_, Stage::Placed { number, .. })) = claims.find(claim.id()) else { return Ok(false) };
        let (link, path) = (keeper::link(&self.ensemble).await?, layout.mark(claim.name()));
        self.ensemble.anchor.ensure(layout, &link).await?;
        let (stamp, node) =
            (ClaimId::random(), Node::of(claim, number).path(&layout.container(claim.name())));
        let data = format!("{stamp} {} {details}", keep.as_millis());
        let writes = [
            Write::Check(node),
            Write::Create(seal(&path, stamp), CreateMode::Persistent, String::new()),
            Write::Create(path.clone(), CreateMode::Persistent, data),
        ];
        let was_set = replace(&link, &path, &writes).await?;
        bring_forward(&self.due, runtime.now() + keep);
        if self.collector.get().is_none() {
            let collector = || runtime.spawn(keep_collecting(self.ensemble.clone(), self.due.clone()));
            self.collector.get_or_init(|| AbortOnDropHandle::new(collector()));
            // A process that runs one job is gone before its own mark ends, so it collects those before it.
            let patience = self.ensemble.dialer.settings.request_timeout / 4;
            let _ = self.ensemble.runtime.timeout(patience, collect(&self.ensemble)).await;
        }
        Ok(was_set)
    }

    async fn read(&self, scan: &Scan) -> Result<(Vec<StoredMark>, Option<String>)> {
        let (link, layout) = (keeper::link(&self.ensemble).await?, &self.ensemble.layout);
        let (children, next) = inspect::page(layout, &link, scan, MARK).await?;
        Ok((read(layout, &link, &children, matches!(scan, Scan::Name(_))).await?, next))
    }

    async fn clear(&self, name: &str) -> Result<bool> {
        if self.read(&Scan::Name(name.into())).await?.0.is_empty() {
            return Ok(false);
        }
        replace(&*keeper::link(&self.ensemble).await?, &self.ensemble.layout.mark(name), &[]).await
    }
}

/// A mark's stamp, length and details.
fn parse(data: &[u8]) -> Option<(ClaimId, Duration, &str)> {
    let (stamp, rest) = str::from_utf8(data).ok()?.split_once(' ')?;
    let (keep, details) = rest.split_once(' ')?;
    Some((stamp.parse().ok()?, Duration::from_millis(keep.parse().ok()?), details))
}

/// Deletes whatever is at a mark's path, and does `writes` in the same transaction. Returns `false` if a check fails.
async fn replace(link: &Link, path: &str, writes: &[Write]) -> Result<bool> {
    // A seal that is missing was deleted by hand only if its mark is still there afterwards.
    let mut unsealed = None;
    loop {
        let found = link.ask(path, Client::get_data).await?;
        let stamp = found.as_ref().and_then(|(data, _)| parse(data)).map(|(stamp, ..)| stamp);
        let seal = stamp.filter(|_| stamp != unsealed).map(|stamp| seal(path, stamp));
        let deletes = seal.into_iter().chain(found.map(|_| path.into())).map(Write::Delete);
        let all: Vec<_> = deletes.chain(writes.iter().cloned()).collect();
        let Some(last) = all.last() else { return Ok(true) };
        let Verdict::Refused(index, error) = link.commit(&all).await? else { return Ok(true) };
        match (all.get(index).unwrap_or(last), error) {
            (Write::Delete(_), ZkError::NoNode) => unsealed = stamp,
            (Write::Check(_), ZkError::NoNode) => return Ok(false),
            (write, error) => return Err(write.refusal(error)),
        }
    }
}

/// The marks among these children that have not ended. Deletes the others.
async fn read(layout: &Layout, link: &Link, children: &[String], decisive: bool) -> Result<Vec<StoredMark>> {
    let paths: Vec<_> = children.iter().map(|child| format!("{}/{child}", layout.locks)).collect();
    let contents = queue::contents(link, &paths).await?;
    let contents: Vec<_> = contents
        .into_iter()
        .map(|it| it.or_else(|error| if decisive { Err(error) } else { Ok(None) }))
        .collect::<Result<_>>()?;
    if contents.iter().all(Option::is_none) {
        return Ok(Vec::new());
    }
    let now = match clock::now(layout, link).await {
        // A login that may only read gets its listing by its own clock, and can delete nothing by that.
        Err(error) if !decisive && error.kind() == ErrorKind::Denied => None,
        now => Some(now?),
    };
    let own_time = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let (time, mut marks, mut deletes) = (now.unwrap_or_else(own_time), Vec::new(), Vec::new());
    for ((child, path), content) in children.iter().zip(paths).zip(&contents) {
        let Some((data, stat)) = content else { continue };
        let Some(((stamp, keep, details), name)) =
            parse(data).zip(child.strip_suffix(MARK).and_then(decode_name))
        else {
            continue;
        };
        let left = keep.saturating_sub(time.saturating_sub(since_epoch(stat.ctime)));
        if !left.is_zero() {
            marks.push(StoredMark::new(name, details.into(), left));
        } else if now.is_some() {
            // The seal is this mark's alone, so a newer mark at the same path is spared.
            deletes.push(link.commit(&[Write::Delete(seal(&path, stamp)), Write::Delete(path)]));
        }
    }
    join_all(deletes).await;
    Ok(marks)
}

/// Deletes the marks that have ended, and returns how long each of the others lasts.
async fn collect(ensemble: &Arc<Ensemble>) -> Result<Vec<Duration>> {
    let (link, layout) = (keeper::link(ensemble).await?, &ensemble.layout);
    let (mut children, mut lasting) = (queue::children(&link, &layout.locks).await?, Vec::new());
    children.retain(|child| child.ends_with(MARK));
    // Whoever is cut short has seen another part than the one before.
    fastrand::shuffle(&mut children);
    for page in children.chunks(MARKS_PER_PAGE) {
        lasting.extend(read(layout, &link, page, false).await?.iter().map(|mark| mark.left));
    }
    Ok(lasting)
}

async fn keep_collecting(ensemble: Arc<Ensemble>, due: watch::Sender<Option<Moment>>) {
    let (runtime, mut changes) = (&ensemble.runtime, due.subscribe());
    loop {
        let wait = changes.borrow_and_update().map_or(Duration::MAX, |due| due - runtime.now());
        tokio::select! {
            biased;
            _ = changes.changed() => continue,
            () = runtime.sleep(wait) => due.send_replace(None),
        };
        let (next, rest) = match collect(&ensemble).await {
            Ok(lasting) => {
                let count = u32::try_from(lasting.len()).unwrap_or(u32::MAX);
                (lasting.into_iter().min(), REST_PER_MARK * count.saturating_add(1))
            }
            Err(error) if error.kind() == ErrorKind::Closed => return,
            Err(_) => (Some(Duration::ZERO), REST_AFTER_FAILURE),
        };
        next.into_iter().for_each(|next| bring_forward(&due, runtime.now() + next));
        runtime.sleep(rest).await;
    }
}

fn bring_forward(due: &watch::Sender<Option<Moment>>, moment: Moment) {
    due.send_if_modified(|due| due.is_none_or(|due| moment < due) && due.replace(moment) != Some(moment));
}
