//! Reads containers, and puts their claims in order.

use leasehold_core::{Error, Result};
use zookeeper_client::{Error as ZkError, MultiReadResult, MultiReader, Stat};

use crate::connection::Link;
use crate::error::{found, translate};
use crate::layout::Node;

/// With the longest names, a request for this many paths is about 400 KiB.
const PATHS_PER_READ: usize = 256;

/// A node's children, or none if it is gone. The request is queued at once.
pub fn children<'a>(link: &'a Link, path: &'a str) -> impl Future<Output = Result<Vec<String>>> {
    let listing = link.call(move |client| client.list_children(path));
    async { Ok(found(listing.await)?.unwrap_or_default()) }
}

/// The queue from its front to `own` inclusive, or `None` if `own` is not among the children.
pub async fn up_to(
    link: &Link,
    container: &str,
    children: &[String],
    own: Node,
) -> Result<Option<Vec<Node>>> {
    let mut queue: Vec<_> = children.iter().filter_map(|child| Node::parse(child)).collect();
    // At the end of its 32 bits the counter sticks or turns negative, and numbers repeat. Zxids keep their order.
    if queue.iter().all(|node| (0..i32::MAX.into()).contains(&node.number)) {
        queue.sort_unstable_by_key(|node| node.number);
    } else {
        let paths: Vec<_> = queue.iter().map(|node| node.path(container)).collect();
        let stats = contents(link, &paths).await?.into_iter().zip(queue);
        let mut born: Vec<_> = stats.filter_map(|(found, node)| Some((found?.1.czxid, node))).collect();
        born.sort_unstable_by_key(|(czxid, _)| *czxid);
        queue = born.into_iter().map(|(_, node)| node).collect();
    }
    let Some(at) = queue.iter().position(|node| *node == own) else { return Ok(None) };
    queue.truncate(at + 1);
    Ok(Some(queue))
}

/// For each path, the node's data and stat, or `None` if it is gone.
pub async fn contents(link: &Link, paths: &[String]) -> Result<Vec<Option<(Vec<u8>, Stat)>>> {
    let results = read_each(link, paths, |reader, path| reader.add_get_data(path)).await?;
    let content = |result| match result {
        Some(MultiReadResult::Data { data, stat }) => Some((data, stat)),
        _ => None,
    };
    Ok(results.into_iter().map(content).collect())
}

/// For each path, the node's children, or none if it is gone.
pub async fn families(link: &Link, paths: &[String]) -> Result<Vec<Vec<String>>> {
    let results = read_each(link, paths, |reader, path| reader.add_get_children(path)).await?;
    let family = |result| match result {
        Some(MultiReadResult::Children { children }) => children,
        _ => Vec::new(),
    };
    Ok(results.into_iter().map(family).collect())
}

async fn read_each(
    link: &Link,
    paths: &[String],
    add: fn(&mut MultiReader<'_>, &str) -> Result<(), ZkError>,
) -> Result<Vec<Option<MultiReadResult>>> {
    let mut all = Vec::with_capacity(paths.len());
    for chunk in paths.chunks(PATHS_PER_READ) {
        let results = link.call(|client| {
            let mut reader = client.new_multi_reader();
            let answer = chunk.iter().try_for_each(|path| add(&mut reader, path)).map(|()| reader.commit());
            async { answer?.await }
        });
        for result in results.await.map_err(translate)? {
            all.push(found(match result {
                MultiReadResult::Error { err } => Err(err),
                result => Ok(result),
            })?);
        }
    }
    // A claim that went unanswered must not pass for one that is gone.
    if all.len() != paths.len() {
        return Err(Error::unavailable("ZooKeeper answered only a part of a read"));
    }
    Ok(all)
}
