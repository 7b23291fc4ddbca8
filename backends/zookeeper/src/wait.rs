//! Waits for a queued claim's turn, watching only the claims whose end can bring it.
//!
//! Claims only join at the back. So a listing of any age has all that can still be ahead, and the ends that were
//! seen since then decide on a grant with no further request.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use leasehold_core::Result;
use leasehold_core::backend::kit::blockers;
use leasehold_core::backend::{Claim, Limit};
use tokio::sync::SemaphorePermit;
use zookeeper_client::{Client, EventType, WatchedEvent};

use crate::claims::Stage;
use crate::connection::Link;
use crate::ensemble::Ensemble;
use crate::layout::Node;
use crate::queue;

/// A waiter reads its queue again once per TTL, and no more often than this, in case a wake-up was lost.
pub const SHORTEST_RECHECK: Duration = Duration::from_secs(5);
/// It waits that long again for each so many claims ahead, so that a crowd reads no more than a few do.
const AHEAD_PER_RECHECK: usize = 16;
/// For a larger semaphore one watch on the container is cheaper than a watch for each permit.
const MOST_BLOCKERS: usize = 64;

/// What a round of watching has shown.
#[derive(PartialEq)]
enum Watched {
    Granted,
    /// The queue must be read again.
    Changed,
}

pub async fn wait(ensemble: &Ensemble, claim: &Arc<Claim>) -> Result<()> {
    let Ensemble { layout, sessions, claims, watch_permits, runtime, .. } = ensemble;
    let container = layout.container(claim.name());
    while let Ok(permit) = watch_permits.acquire().await
        && let Some((session, Stage::Placed { number, .. })) = claims.find(claim.id())
        && let Some(link) = sessions.link_of(&session).await?
    {
        let queue = match claims.swap_queue(claim.id(), None) {
            Some(queue) => queue,
            None => queue::read(&link, &container).await?,
        };
        let own = Node::of(claim, number);
        let Some(ahead) = queue::ahead_of(&queue, own) else { break };
        let periods = u32::try_from(1 + ahead.len() / AHEAD_PER_RECHECK).unwrap_or(u32::MAX);
        let watched = tokio::select! {
            biased;
            // A new link carries no watches.
            () = link.broken.cancelled() => Watched::Changed,
            watched = watch(ensemble, &link, &container, own, ahead, permit) => watched?,
            () = runtime.sleep(link.ttl().max(SHORTEST_RECHECK).saturating_mul(periods)) => Watched::Changed,
        };
        if watched == Watched::Granted {
            claims.advance(claim.id(), Stage::Placed { number, announces: true });
            return Ok(());
        }
    }
    // Its node is gone, or its session has ended.
    claim.mark_removed();
    Ok(())
}

/// Watches the claims ahead until their ends grant `own`, or the queue must be read again. `permit` is given up once
/// the watches are set.
async fn watch(
    ensemble: &Ensemble,
    link: &Link,
    container: &str,
    own: Node,
    ahead: &[Node],
    permit: SemaphorePermit<'_>,
) -> Result<Watched> {
    // For each claim ahead its limit, or `None` once it has gone.
    let mut standing: Vec<_> = ahead.iter().map(|node| Some(node.limit)).collect();
    let mut indices = blockers_among(&standing, own);
    if indices.is_empty() {
        return Ok(Watched::Granted);
    }
    if indices.len() > MOST_BLOCKERS {
        return await_change(link, container, ahead, own, permit).await;
    }
    // Near the front it is cheaper to watch every claim ahead than to read the queue again after each end.
    let sees_all = ahead.len() <= 2 * indices.len();
    if sees_all {
        indices = (0..ahead.len()).collect();
    }
    let nodes: Vec<_> = indices.iter().filter_map(|index| ahead.get(*index)).collect();

    let paths: Vec<_> = [&own].iter().chain(&nodes).map(|node| node.path(container)).collect();
    let watchers = try_join_all(paths.iter().map(|path| link.ask(path, Client::get_and_watch_data)));
    let announcer = nodes.iter().find(|node| !sees_all && node.limit == Limit::EXCLUSIVE);
    let handover = announcer.map(|node| node.handover(container));
    let handover =
        OptionFuture::from(handover.as_ref().map(|path| link.ask(path, Client::check_and_watch_stat)));
    let mut watchers = watchers.await?.into_iter().map(|node| node.map(|(.., watcher)| watcher.changed()));
    let mut handover = handover.await.transpose()?.flatten().map(|(_, watcher)| watcher.changed());
    drop(permit);
    let Some(mut own_change) = watchers.next().flatten().map(Box::pin) else { return Ok(Watched::Changed) };

    let mut changes: FuturesUnordered<_> =
        indices.iter().zip(watchers).map(|(index, watcher)| next_change(*index, watcher)).collect();
    let watched = loop {
        let (index, is_gone) = tokio::select! {
            biased;
            _ = &mut own_change => return Ok(Watched::Changed),
            Some(change) = changes.next() => change,
        };
        if !is_gone && let Some(node) = ahead.get(index) {
            // Its details were amended, which has used up the watch.
            let node = link.ask(&node.path(container), Client::get_and_watch_data).await?;
            changes.push(next_change(index, node.map(|(.., watcher)| watcher.changed())));
            continue;
        }
        // Events arrive in the order of the changes, so any that came before this end is here by now.
        let announced = handover.take().and_then(FutureExt::now_or_never);
        let was_first = announced.is_some_and(|event| event.event_type == EventType::NodeCreated);
        let first_gone = if was_first { 0 } else { index };
        standing.get_mut(first_gone..=index).unwrap_or_default().fill(None);
        if (&mut own_change).now_or_never().is_some() {
            return Ok(Watched::Changed);
        }
        if blockers_among(&standing, own).is_empty() {
            break Watched::Granted;
        }
        if !sees_all {
            break Watched::Changed;
        }
    };
    ensemble.claims.keep_watches(own.id, Box::new((own_change, changes)));
    Ok(watched)
}

fn blockers_among(standing: &[Option<Limit>], own: Node) -> Vec<usize> {
    let limits: Vec<_> = standing.iter().flatten().copied().collect();
    blockers(&limits, own.limit)
}

/// The index of a claim whose watch has fired, and whether it is gone. One without a watch was gone already.
async fn next_change(at: usize, watcher: Option<impl Future<Output = WatchedEvent>>) -> (usize, bool) {
    (at, OptionFuture::from(watcher).await.is_none_or(|event| event.event_type == EventType::NodeDeleted))
}

/// Waits for any change to the container, unless one has come already.
async fn await_change(
    link: &Link,
    container: &str,
    ahead: &[Node],
    own: Node,
    permit: SemaphorePermit<'_>,
) -> Result<Watched> {
    if let Some((children, watcher)) = link.ask(container, Client::list_and_watch_children).await? {
        let queue = queue::in_order(link, container, children).await?;
        drop(permit);
        if queue::ahead_of(&queue, own) == Some(ahead) {
            watcher.changed().await;
        }
    }
    Ok(Watched::Changed)
}
