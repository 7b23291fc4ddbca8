//! Waits for a queued claim's turn, watching only the claims whose end can bring it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{select_all, try_join_all};
use leasehold_core::Result;
use leasehold_core::backend::{Claim, Limit, granted_count};
use zookeeper_client::{EventType, OneshotWatcher};

use crate::backend::Store;
use crate::connection::Link;
use crate::error::{found, translate};
use crate::layout::Node;
use crate::ledger::Stage;
use crate::queue;

/// A waiter reads its queue again once per TTL, and no more often than this, in case a wake-up was lost.
const SHORTEST_RECHECK: Duration = Duration::from_secs(5);
/// For a larger semaphore one watch on the container is cheaper than a watch for each permit.
const MOST_WATCHES: usize = 16;

#[derive(PartialEq)]
enum Turn {
    Granted,
    Removed,
    /// The queue must be read again.
    Unknown,
}

pub async fn wait(store: &Store, claim: &Arc<Claim>) -> Result<()> {
    let container = store.layout.container(claim.name());
    while let Some((session, Stage::Placed { number, .. })) = store.ledger.find(claim.id())
        && let Some(link) = store.link_of(&session).await?
    {
        let turn = tokio::select! {
            biased;
            // A new link carries no watches.
            () = link.broken() => Turn::Unknown,
            turn = next_turn(&link, &container, Node::of(claim, number)) => turn?,
            () = store.runtime.sleep(link.ttl().max(SHORTEST_RECHECK)) => Turn::Unknown,
        };
        match turn {
            Turn::Granted => {
                store.ledger.advance(claim.id(), Stage::Placed { number, granted: true });
                return Ok(());
            }
            Turn::Removed => break,
            Turn::Unknown => {}
        }
    }
    claim.mark_removed();
    Ok(())
}

async fn next_turn(link: &Link, container: &str, own: Node) -> Result<Turn> {
    let children = queue::children(link, container).await?;
    let Some(queue) = queue::up_to(link, container, &children, own).await? else { return Ok(Turn::Removed) };
    let Some((_, ahead)) = queue.split_last().filter(|_| !is_granted(&queue)) else {
        return Ok(Turn::Granted);
    };
    let smallest = ahead.iter().map(|node| node.limit).fold(own.limit, Limit::min);
    // Only its end can raise the smallest limit, unless that is the waiter's own.
    let limiter = ahead.iter().rposition(|node| node.limit == smallest).filter(|_| smallest < own.limit);
    if smallest == Limit::EXCLUSIVE {
        return follow(link, container, &queue, limiter.unwrap_or(ahead.len().saturating_sub(1))).await;
    }
    if smallest.get() > MOST_WATCHES {
        return await_change(link, container, children).await;
    }
    // Fewer than `smallest` can be ahead only once one of that many nearest has gone.
    let nearest = ahead.iter().rev().take(smallest.get());
    let watched = nearest.chain(limiter.and_then(|at| ahead.get(at))).chain([&own]);
    let paths: Vec<_> = watched.map(|node| node.path(container)).collect();
    let watchers = try_join_all(paths.iter().map(|path| watch(link, path))).await?;
    if let Some(watchers) = watchers.into_iter().collect::<Option<Vec<_>>>() {
        select_all(watchers.into_iter().map(|watcher| watcher.changed().boxed())).await;
    }
    Ok(Turn::Unknown)
}

fn is_granted(queue: &[Node]) -> bool {
    granted_count(queue.iter().map(|node| node.limit)) == queue.len()
}

/// Waits for the end of the one claim that must go first, at index `blocker` of a queue that ends with the waiter.
///
/// If that claim was at the front, all that can still be ahead is known, so no request is needed to decide.
async fn follow(link: &Link, container: &str, queue: &[Node], blocker: usize) -> Result<Turn> {
    let Some([node, behind @ ..]) = queue.get(blocker..) else { return Ok(Turn::Unknown) };
    let Some(own) = behind.last() else { return Ok(Turn::Unknown) };
    let (own, blocking, handover) = (own.path(container), node.path(container), node.handover(container));
    let (own, blocking) = (watch(link, &own), watch(link, &blocking));
    let announces = blocker > 0 && node.limit == Limit::EXCLUSIVE;
    let handover = announces.then(|| link.call(|client| client.check_and_watch_stat(&handover)));
    let (Some(own), Some(blocking)) = (own.await?, blocking.await?) else { return Ok(Turn::Unknown) };
    let handover = match handover {
        Some(handover) => Some(handover.await.map_err(translate)?.1),
        None => None,
    };
    let mut own = own.changed().boxed();
    let event = tokio::select! {
        biased;
        _ = &mut own => return Ok(Turn::Unknown),
        event = blocking.changed() => event,
    };
    // Events arrive in the order of the changes, so any that came before the blocker's end is here by now.
    let announced = handover.and_then(|watcher| watcher.changed().now_or_never());
    let was_first = blocker == 0 || announced.is_some_and(|event| event.event_type == EventType::NodeCreated);
    let gone = event.event_type == EventType::NodeDeleted;
    let granted = gone && was_first && own.now_or_never().is_none() && is_granted(behind);
    Ok(if granted { Turn::Granted } else { Turn::Unknown })
}

/// Watches a node, or gives `None` if it is gone. The request is queued at once.
fn watch<'a>(link: &'a Link, path: &'a str) -> impl Future<Output = Result<Option<OneshotWatcher>>> {
    let watching = link.call(move |client| client.get_and_watch_data(path));
    async { Ok(found(watching.await)?.map(|(_, _, watcher)| watcher)) }
}

/// Waits until one of these children of the container has gone.
async fn await_change(link: &Link, container: &str, known: Vec<String>) -> Result<Turn> {
    loop {
        let watching = link.call(|client| client.list_and_watch_children(container));
        let Some((mut children, watcher)) = found(watching.await)? else { return Ok(Turn::Unknown) };
        children.sort_unstable();
        if known.iter().any(|child| children.binary_search(child).is_err()) {
            return Ok(Turn::Unknown);
        }
        watcher.changed().await;
    }
}
