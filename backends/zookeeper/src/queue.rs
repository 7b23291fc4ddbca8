//! Reads containers, and puts their claims in order.

use std::sync::Arc;

use futures_util::TryFutureExt;
use leasehold_core::{Error, Result};
use zookeeper_client::{Client, Error as ZkError, MultiReadResult, MultiReader, Stat};

use crate::connection::Link;
use crate::error::translate;
use crate::layout::Node;

/// With the longest names, a request for this many paths is about 400 KiB.
const PATHS_PER_READ: usize = 256;

/// A container's claims, front first.
pub type Queue = Arc<[Node]>;

/// A node's children, or none if it is gone. The request is queued at once.
pub fn children<'a>(link: &'a Link, path: &'a str) -> impl Future<Output = Result<Vec<String>>> {
    link.ask(path, Client::list_children).map_ok(Option::unwrap_or_default)
}

/// The request is queued at once.
pub fn read<'a>(link: &'a Link, container: &'a str) -> impl Future<Output = Result<Queue>> {
    children(link, container).and_then(move |children| in_order(link, container, children))
}

pub async fn in_order(link: &Link, container: &str, children: Vec<String>) -> Result<Queue> {
    let mut queue: Vec<_> = children.iter().filter_map(|child| Node::parse(child)).collect();
    // At the end of its 32 bits the counter sticks or turns negative, and numbers repeat. Zxids keep their order.
    if queue.iter().all(|node| (0..i32::MAX.into()).contains(&node.number)) {
        queue.sort_unstable_by_key(|node| node.number);
        return Ok(queue.into());
    }
    let paths: Vec<_> = queue.iter().map(|node| node.path(container)).collect();
    let stats = contents(link, &paths).await?.into_iter().zip(queue);
    let mut born: Vec<_> = stats.filter_map(|(found, node)| Some((found?.1.czxid, node))).collect();
    born.sort_unstable_by_key(|(czxid, _)| *czxid);
    Ok(born.into_iter().map(|(_, node)| node).collect())
}

/// The claims ahead of `own`, or `None` if it is not in the queue.
pub fn ahead_of(queue: &[Node], own: Node) -> Option<&[Node]> {
    queue.get(..queue.iter().rposition(|node| *node == own)?)
}

/// For each path, the node's data and stat, or `None` if it is gone.
pub async fn contents(link: &Link, paths: &[String]) -> Result<Vec<Option<(Vec<u8>, Stat)>>> {
    let content = |result| match result {
        MultiReadResult::Data { data, stat } => Some((data, stat)),
        _ => None,
    };
    Ok(read_each(link, paths, |reader, path| reader.add_get_data(path))
        .await?
        .into_iter()
        .map(content)
        .collect())
}

/// For each path, the node's children, or none if it is gone.
pub async fn families(link: &Link, paths: &[String]) -> Result<Vec<Vec<String>>> {
    let family = |result| match result {
        MultiReadResult::Children { children } => children,
        _ => Vec::new(),
    };
    Ok(read_each(link, paths, |reader, path| reader.add_get_children(path))
        .await?
        .into_iter()
        .map(family)
        .collect())
}

async fn read_each(
    link: &Link,
    paths: &[String],
    add: fn(&mut MultiReader<'_>, &str) -> Result<(), ZkError>,
) -> Result<Vec<MultiReadResult>> {
    let mut all = Vec::with_capacity(paths.len());
    for chunk in paths.chunks(PATHS_PER_READ) {
        let mut reader = link.client.new_multi_reader();
        chunk.iter().try_for_each(|path| add(&mut reader, path)).map_err(translate)?;
        for result in link.ask("", |_, _| reader.commit()).await?.unwrap_or_default() {
            match result {
                MultiReadResult::Error { err } if err != ZkError::NoNode => return Err(translate(err)),
                result => all.push(result),
            }
        }
    }
    // A claim that went unanswered must not pass for one that is gone.
    if all.len() != paths.len() {
        return Err(Error::unavailable("ZooKeeper answered only a part of a read"));
    }
    Ok(all)
}
