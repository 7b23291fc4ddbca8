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
enum Turn {
    Granted,
    /// The queue must be read again.
    Unknown,
}

pub async fn wait(ensemble: &Ensemble, claim: &Arc<Claim>) -> Result<()> {
    let Ensemble { layout, sessions, claims, looks, runtime, .. } = ensemble;
    let container = layout.container(claim.name());
    while let Ok(look) = looks.acquire().await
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
        let turn = tokio::select! {
            biased;
            // A new link carries no watches.
            () = link.broken.cancelled() => Turn::Unknown,
            turn = watch(ensemble, &link, &container, own, ahead, look) => turn?,
            () = runtime.sleep(link.ttl().max(SHORTEST_RECHECK).saturating_mul(periods)) => Turn::Unknown,
        };
        if turn == Turn::Granted {
            claims.advance(claim.id(), Stage::Placed { number, announces: true });
            return Ok(());
        }
    }
    claim.mark_removed();
    Ok(())
}

/// `look` is given up once the watches are set.
async fn watch(
    ensemble: &Ensemble,
    link: &Link,
    container: &str,
    own: Node,
    ahead: &[Node],
    look: SemaphorePermit<'_>,
) -> Result<Turn> {
    let mut standing: Vec<_> = ahead.iter().map(|node| Some(node.limit)).collect();
    let blocking = |standing: &[Option<Limit>]| {
        blockers(&standing.iter().flatten().copied().collect::<Vec<_>>(), own.limit)
    };
    let mut watched = blocking(&standing);
    let sees_all = match watched.len() {
        0 => return Ok(Turn::Granted),
        count if count > MOST_BLOCKERS => return await_change(link, container, ahead, own, look).await,
        count => ahead.len() <= 2 * count,
    };
    if sees_all {
        watched = (0..ahead.len()).collect();
    }
    let nodes = || watched.iter().filter_map(|at| ahead.get(*at));
    let paths: Vec<_> = [&own].into_iter().chain(nodes()).map(|node| node.path(container)).collect();
    let watchers = try_join_all(paths.iter().map(|path| link.ask(path, Client::get_and_watch_data)));
    let handover =
        nodes().find(|node| !sees_all && node.limit == Limit::EXCLUSIVE).map(|node| node.handover(container));
    let handover =
        OptionFuture::from(handover.as_ref().map(|path| link.ask(path, Client::check_and_watch_stat)));
    let mut watchers = watchers.await?.into_iter().map(|node| node.map(|(.., watcher)| watcher.changed()));
    let mut handover = handover.await.transpose()?.flatten().map(|(_, watcher)| watcher.changed());
    drop(look);
    let Some(mut own_end) = watchers.next().flatten().map(Box::pin) else { return Ok(Turn::Unknown) };

    let mut ends: FuturesUnordered<_> =
        watched.iter().zip(watchers).map(|(at, watcher)| next_change(*at, watcher)).collect();
    let turn = loop {
        let (at, gone) = tokio::select! {
        biased;
        _ = &mut own_end => return Ok(Turn::Unknown),
        Some(change) = ends.next() => change, };
        if let Some(path) = ahead.get(at).filter(|_| !gone).map(|node| node.path(container)) {
            // Its details were amended.
            let node = link.ask(&path, Client::get_and_watch_data).await?;
            ends.push(next_change(at, node.map(|(.., watcher)| watcher.changed())));
            continue;
        }
        // Events arrive in the order of the changes, so any that came before this end is here by now.
        let announced = handover.take().and_then(FutureExt::now_or_never);
        let was_first = announced.is_some_and(|event| event.event_type == EventType::NodeCreated);
        standing.get_mut(if was_first { 0 } else { at }..=at).unwrap_or_default().fill(None);
        if (&mut own_end).now_or_never().is_some() {
            return Ok(Turn::Unknown);
        } else if blocking(&standing).is_empty() {
            break Turn::Granted;
        } else if !sees_all {
            break Turn::Unknown;
        }
    };
    ensemble.claims.keep_watches(own.id, Box::new((own_end, ends)));
    Ok(turn)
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
    look: SemaphorePermit<'_>,
) -> Result<Turn> {
    if let Some((children, watcher)) = link.ask(container, Client::list_and_watch_children).await? {
        let queue = queue::in_order(link, container, children).await?;
        drop(look);
        if queue::ahead_of(&queue, own) == Some(ahead) {
            watcher.changed().await;
        }
    }
    Ok(Turn::Unknown)
}
