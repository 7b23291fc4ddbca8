//! Waits for a queued claim's turn, watching only the claims whose end can bring it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, select_all, try_join_all};
use leasehold_core::Result;
use leasehold_core::backend::kit::blockers;
use leasehold_core::backend::{Claim, Limit};
use zookeeper_client::{Client, EventType};

use crate::claims::Stage;
use crate::connection::Link;
use crate::ensemble::Ensemble;
use crate::layout::Node;
use crate::queue;

/// A waiter reads its queue again once per TTL, and no more often than this, in case a wake-up was lost.
const SHORTEST_RECHECK: Duration = Duration::from_secs(5);
/// For a larger semaphore one watch on the container is cheaper than a watch for each permit.
const MOST_WATCHES: usize = 16;

enum Turn {
    Granted,
    Removed,
    /// The queue must be read again.
    Unknown,
}

pub async fn wait(ensemble: &Ensemble, claim: &Arc<Claim>) -> Result<()> {
    let container = ensemble.layout.container(claim.name());
    while let Some((session, Stage::Placed { number, .. })) = ensemble.claims.find(claim.id())
        && let Some(link) = ensemble.sessions.link_of(&session).await?
    {
        let turn = tokio::select! {
            biased;
            // A new link carries no watches.
            () = link.broken.cancelled() => Turn::Unknown,
            turn = next_turn(&link, &container, Node::of(claim, number)) => turn?,
            () = ensemble.runtime.sleep(link.ttl().max(SHORTEST_RECHECK)) => Turn::Unknown,
        };
        match turn {
            Turn::Granted => {
                ensemble.claims.advance(claim.id(), Stage::Placed { number, granted: true });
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
    let queue = queue::read(link, container).await?;
    let Some(ahead) = queue::ahead_of(&queue, own) else { return Ok(Turn::Removed) };
    let limits: Vec<_> = ahead.iter().map(|node| node.limit).collect();
    let blocking = blockers(&limits, own.limit);
    let Some(&nearest) = blocking.first() else { return Ok(Turn::Granted) };
    if blocking.len() > MOST_WATCHES {
        if let Some((children, watcher)) = link.ask(container, Client::list_and_watch_children).await?
            && queue::in_order(link, container, children).await?.starts_with(&queue)
        {
            watcher.changed().await;
        }
        return Ok(Turn::Unknown);
    }
    let watched = [&own].into_iter().chain(blocking.iter().filter_map(|at| ahead.get(*at)));
    let paths: Vec<_> = watched.map(|node| node.path(container)).collect();
    let watchers = try_join_all(paths.iter().map(|path| link.ask(path, Client::get_and_watch_data)));
    let holder = ahead.get(nearest).filter(|node| nearest > 0 && node.limit == Limit::EXCLUSIVE);
    let handover = holder.map(|node| node.handover(container));
    let handover =
        OptionFuture::from(handover.as_ref().map(|path| link.ask(path, Client::check_and_watch_stat)));
    let Some(watchers) = watchers.await?.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(Turn::Unknown);
    };
    let handover = handover.await.transpose()?.flatten();
    let (event, index, rest) =
        select_all(watchers.into_iter().map(|(.., watcher)| watcher.changed().boxed())).await;
    // Events arrive in the order of the changes, so any that came before the blocker's end is here by now.
    let announced = handover.and_then(|(_, watcher)| watcher.changed().now_or_never());
    let was_first = nearest == 0 || announced.is_some_and(|event| event.event_type == EventType::NodeCreated);
    let only_it_went =
        index == 1 && event.event_type == EventType::NodeDeleted && select_all(rest).now_or_never().is_none();
    // If that claim was at the front, all that can still be ahead is known, so no request is needed to decide.
    let granted = was_first
        && only_it_went
        && limits.get(nearest + 1..).is_some_and(|rest| blockers(rest, own.limit).is_empty());
    Ok(if granted { Turn::Granted } else { Turn::Unknown })
}
