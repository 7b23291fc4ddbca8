//! Lists any client's claims, and names the nodes among them that are none.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Page, Scan, StoredClaim, StoredQueue, decode_name, encode_name};

use crate::connection::Link;
use crate::ensemble::Ensemble;
use crate::layout::{Layout, Node};
use crate::{keeper, queue};

/// The server lists all names or none, so a scan asks once. Its cursor is the containers that are left, between slashes.
pub async fn inspect(ensemble: &Arc<Ensemble>, scan: &Scan) -> Result<Page> {
    let (link, layout) = (keeper::link(ensemble).await?, &ensemble.layout);
    // A member can lag, or be cut off from the others.
    link.check(&layout.root).await?;
    let (containers, size) = match scan {
        Scan::Name(name) => (encode_name(name), 1),
        Scan::Prefix { cursor: Some(cursor), size, .. } => (cursor.into(), *size),
        Scan::Prefix { prefix, size, .. } => {
            let (prefix, mut children) = (encode_name(prefix), queue::children(&link, &layout.locks).await?);
            children.retain(|child| child.starts_with(&*prefix));
            children.sort_unstable();
            (children.join("/").into(), *size)
        }
        other => return Err(other.unsupported()),
    };
    let mut containers = containers.splitn(size.max(1).saturating_add(1), '/');
    let page: Vec<_> = containers.by_ref().take(size.max(1)).filter(|child| !child.is_empty()).collect();
    let (queues, foreign) = read(layout, &link, &page).await?;
    for cause in foreign {
        tracing::warn!(target: "leasehold", "a listing left out a node: {cause}");
    }
    Ok(Page::new(queues, containers.next().map(String::from)))
}

/// The queues in these children of the containers' parent, and a word on each node that is no part of one.
pub async fn read(
    layout: &Layout,
    link: &Link,
    children: &[&str],
) -> Result<(Vec<StoredQueue>, Vec<String>)> {
    let containers: Vec<_> = children.iter().map(|child| format!("{}/{child}", layout.locks)).collect();
    let families = queue::families(link, &containers).await?;
    let (mut found, mut paths, mut foreign) = (Vec::new(), Vec::new(), Vec::new());
    for ((child, container), family) in children.iter().zip(&containers).zip(families) {
        match (decode_name(child).filter(|name| encode_name(name) == *child), family) {
            (None, _) => foreign.push(format!("{container} is no lock")),
            (_, Err(error)) => foreign.push(error.to_string()),
            (Some(name), Ok(family)) => {
                let (nodes, others): (Vec<_>, Vec<_>) =
                    family.iter().map(|child| Node::parse(child).ok_or(child)).partition(|node| node.is_ok());
                let others = others
                    .into_iter()
                    .filter_map(|node| node.err())
                    .filter(|child| !child.ends_with("_handover"));
                foreign.extend(others.map(|child| format!("{container}/{child} is no claim")));
                let nodes: Vec<_> = nodes.into_iter().flatten().collect();
                paths.extend(nodes.iter().map(|node| node.path(container)));
                found.push((name, nodes));
            }
        }
    }
    let (mut contents, mut queues) =
        (queue::contents(link, &paths).await?.into_iter().zip(&paths), Vec::new());
    for (name, nodes) in found {
        let mut claims = Vec::new();
        for (node, (content, path)) in nodes.iter().zip(&mut contents) {
            let Some((details, stat)) =
                content.map_err(|error| foreign.push(error.to_string())).ok().flatten()
            else {
                continue;
            };
            if stat.ephemeral_owner == 0 {
                foreign.push(format!("{path} has no session, so it blocks its lock until it is deleted"));
            }
            let details = String::from_utf8_lossy(&details).into_owned();
            claims.push(StoredClaim::new(node.id, node.limit, stat.czxid.cast_unsigned(), details));
        }
        claims.sort_unstable_by_key(|claim| claim.sequence);
        queues.extend((!claims.is_empty()).then(|| StoredQueue::new(name, claims)));
    }
    Ok((queues, foreign))
}
