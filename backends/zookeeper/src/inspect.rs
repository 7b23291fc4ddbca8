//! Lists any client's claims, and names the nodes among them that are none.

use std::borrow::Cow;
use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Page, Scan, StoredClaim, StoredQueue, decode_name, encode_name};

use crate::connection::Link;
use crate::ensemble::Ensemble;
use crate::layout::{Layout, MARK, Node};
use crate::{keeper, queue};

pub async fn inspect(ensemble: &Arc<Ensemble>, scan: &Scan) -> Result<Page> {
    let (link, layout) = (keeper::link(ensemble).await?, &ensemble.layout);
    let (children, next) = page(layout, &link, scan, "").await?;
    let mut page = Page::new(Vec::new(), next);
    if matches!(scan, Scan::Prefix { prefix, cursor: None, .. } if prefix.is_empty()) {
        let tops = queue::children(&link, &layout.root).await?.into_iter().filter(|top| !Layout::knows(top));
        page.strays.extend(tops.map(|top| format!("{}/{top}", layout.root)));
    }
    read(layout, &link, &children, &mut page).await.map(|()| page)
}

/// The next children of the containers' parent that a scan covers, and its cursor. `suffix` is that of marks, or empty.
///
/// The server lists all children or none, so a scan asks once. Its cursor is those that are left, between slashes.
pub async fn page(
    layout: &Layout,
    link: &Link,
    scan: &Scan,
    suffix: &str,
) -> Result<(Vec<String>, Option<String>)> {
    // A member can lag, or be cut off from the others.
    link.check(&layout.root).await?;
    let (left, size) = match scan {
        Scan::Name(name) => return Ok((vec![format!("{}{suffix}", encode_name(name))], None)),
        Scan::Prefix { cursor: Some(cursor), size, .. } => (Cow::from(cursor), *size.max(&1)),
        Scan::Prefix { prefix, size, .. } => {
            let (prefix, mut children) = (encode_name(prefix), queue::children(link, &layout.locks).await?);
            let is_of_kind =
                |child: &str| child.ends_with(suffix) && child.contains(MARK) != suffix.is_empty();
            children.retain(|child| child.starts_with(&*prefix) && is_of_kind(child));
            children.sort_unstable();
            (children.join("/").into(), *size.max(&1))
        }
        other => return Err(other.unsupported()),
    };
    let mut left = left.splitn(size.saturating_add(1), '/');
    let children = left.by_ref().take(size).filter(|child| !child.is_empty()).map(String::from).collect();
    Ok((children, left.next().map(String::from)))
}

/// Adds the queues in these containers to the page. A node that this client may not read is a stray too.
async fn read(layout: &Layout, link: &Link, children: &[String], page: &mut Page) -> Result<()> {
    let containers: Vec<_> = children.iter().map(|child| format!("{}/{child}", layout.locks)).collect();
    let families = queue::families(link, &containers).await?;
    let (mut found, mut paths) = (Vec::new(), Vec::new());
    for ((child, container), family) in children.iter().zip(containers).zip(families) {
        let name = decode_name(child).filter(|name| encode_name(name) == *child);
        let Some((name, family)) = name.zip(family.ok()) else {
            page.strays.push(container);
            continue;
        };
        let mut nodes = Vec::new();
        for child in family.iter().filter(|child| !child.ends_with("_handover")) {
            let node = Node::parse(child);
            if node.is_some() { &mut paths } else { &mut page.strays }.push(format!("{container}/{child}"));
            nodes.extend(node);
        }
        found.push((name, nodes));
    }
    let mut contents = queue::contents(link, &paths).await?.into_iter().zip(paths);
    for (name, nodes) in found {
        let mut claims = Vec::new();
        for (node, (content, path)) in nodes.iter().zip(&mut contents) {
            match content {
                Ok(None) => {}
                // Without a session it would block its name for ever.
                Ok(Some((details, stat))) if stat.ephemeral_owner != 0 => {
                    let details = String::from_utf8_lossy(&details).into_owned();
                    claims.push(StoredClaim::new(node.id, node.limit, stat.czxid.cast_unsigned(), details));
                }
                _ => page.strays.push(path),
            }
        }
        claims.sort_unstable_by_key(|claim| claim.sequence);
        page.queues.extend((!claims.is_empty()).then(|| StoredQueue::new(name, claims)));
    }
    Ok(())
}
