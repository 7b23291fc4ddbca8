//! Reads containers, and puts their claims in order.

use std::sync::Arc;

use futures_util::TryFutureExt;
use leasehold_core::{Error, Result};
use zookeeper_client::{Client, Error as ZkError, MultiReadResult, MultiReader, Stat};

use crate::connection::Link;
use crate::error::{blame, translate};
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
    let mut by_zxid = Vec::new();
    for (content, node) in stats {
        by_zxid.extend(content?.map(|(_, stat)| (stat.czxid, node)));
    }
    by_zxid.sort_unstable_by_key(|(czxid, _)| *czxid);
    Ok(by_zxid.into_iter().map(|(_, node)| node).collect())
}

/// The claims ahead of `own`, or `None` if it is not in the queue.
pub fn ahead_of(queue: &[Node], own: Node) -> Option<&[Node]> {
    queue.get(..queue.iter().rposition(|node| *node == own)?)
}

/// For each path, the node's data and stat, `None` if it is gone, or why it could not be read.
pub async fn contents(link: &Link, paths: &[String]) -> Result<Vec<Result<Option<(Vec<u8>, Stat)>>>> {
    let content = |result| match result {
        Some(MultiReadResult::Data { data, stat }) => Some((data, stat)),
        _ => None,
    };
    Ok(read_each(link, paths, |reader, path| reader.add_get_data(path))
        .await?
        .into_iter()
        .map(|it| it.map(content))
        .collect())
}

/// For each path, the node's children, none if it is gone, or why it could not be read.
pub async fn children_of_each(link: &Link, paths: &[String]) -> Result<Vec<Result<Vec<String>>>> {
    let children_in = |result| match result {
        Some(MultiReadResult::Children { children }) => children,
        _ => Vec::new(),
    };
    Ok(read_each(link, paths, |reader, path| reader.add_get_children(path))
        .await?
        .into_iter()
        .map(|it| it.map(children_in))
        .collect())
}

async fn read_each(
    link: &Link,
    paths: &[String],
    add: fn(&mut MultiReader<'_>, &str) -> Result<(), ZkError>,
) -> Result<Vec<Result<Option<MultiReadResult>>>> {
    let mut all = Vec::with_capacity(paths.len());
    for chunk in paths.chunks(PATHS_PER_READ) {
        let first = chunk.first().map_or("", String::as_str);
        let mut reader = link.client.new_multi_reader();
        chunk.iter().try_for_each(|path| add(&mut reader, path)).map_err(translate)?;
        let results = link.ask(first, |_, _| reader.commit()).await?.unwrap_or_default();
        for (result, path) in results.into_iter().zip(chunk) {
            all.push(match result {
                MultiReadResult::Error { err: ZkError::NoNode } => Ok(None),
                MultiReadResult::Error { err } => Err(blame(err, "read", path)),
                result => Ok(Some(result)),
            });
        }
    }
    // A claim that went unanswered must not pass for one that is gone.
    if all.len() != paths.len() {
        return Err(Error::unavailable("ZooKeeper answered only a part of a read"));
    }
    Ok(all)
}
