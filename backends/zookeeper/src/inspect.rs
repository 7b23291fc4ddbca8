//! Lists any client's claims.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Page, Scan, StoredClaim, StoredQueue, decode_name, encode_name};

use crate::connection::Link;
use crate::ensemble::Ensemble;
use crate::layout::{Layout, Node};
use crate::{keeper, queue};

pub async fn inspect(ensemble: &Arc<Ensemble>, scan: &Scan) -> Result<Page> {
    let (link, layout) = (keeper::link(ensemble).await?, &ensemble.layout);
    // A member can lag, or be cut off from the others.
    link.check(&layout.root).await?;
    let (names, next) = match scan {
        Scan::Name(name) => (vec![name.clone()], None),
        Scan::Prefix { prefix, cursor, size, .. } => {
            let prefix = encode_name(prefix);
            let mut children = queue::children(&link, &layout.locks).await?;
            children.retain(|child| child.starts_with(&*prefix) && Some(child) > cursor.as_ref());
            children.sort_unstable();
            let more = children.len() > *size.max(&1);
            children.truncate(*size.max(&1));
            let names = children.iter().filter_map(|child| decode_name(child)).collect();
            (names, children.pop().filter(|_| more))
        }
        other => return Err(other.unsupported()),
    };
    Ok(Page::new(queues(layout, &link, names).await?, next))
}

async fn queues(layout: &Layout, link: &Link, names: Vec<String>) -> Result<Vec<StoredQueue>> {
    let containers: Vec<_> = names.iter().map(|name| layout.container(name)).collect();
    let parse = |children: Vec<String>| children.iter().filter_map(|child| Node::parse(child)).collect();
    let families: Vec<Vec<_>> = queue::families(link, &containers).await?.into_iter().map(parse).collect();
    let paths = families.iter().zip(&containers);
    let paths: Vec<_> =
        paths.flat_map(|(nodes, container)| nodes.iter().map(|it| it.path(container))).collect();
    let mut contents = queue::contents(link, &paths).await?.into_iter();
    let queue = |(name, nodes): (String, Vec<Node>)| {
        let stored = nodes.iter().zip(&mut contents).filter_map(|(node, content)| {
            let (details, stat) = content?;
            let details = String::from_utf8_lossy(&details).into_owned();
            Some(StoredClaim::new(node.id, node.limit, stat.czxid.cast_unsigned(), details))
        });
        let mut claims: Vec<_> = stored.collect();
        claims.sort_unstable_by_key(|claim| claim.sequence);
        (!claims.is_empty()).then(|| StoredQueue::new(name, claims))
    };
    Ok(names.into_iter().zip(families).filter_map(queue).collect())
}
