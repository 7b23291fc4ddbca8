//! Lists any client's claims, and names the nodes among them that are none.

use std::borrow::Cow;
use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Page, Scan, StoredClaim, StoredQueue, decode_name, encode_name};

use crate::connection::Link;
use crate::ensemble::Ensemble;
use crate::layout::{Layout, MARK, Node};
use crate::{queue, session_task};

/// Which children of the containers' parent a scan is for.
#[derive(Clone, Copy)]
pub enum Kind {
    Containers,
    Marks,
}

impl Kind {
    fn includes(self, child: &str) -> bool {
        match self {
            Self::Containers => !child.contains(MARK),
            Self::Marks => child.ends_with(MARK),
        }
    }

    fn child_of(self, name: &str) -> String {
        match self {
            Self::Containers => encode_name(name).to_string(),
            Self::Marks => format!("{}{MARK}", encode_name(name)),
        }
    }
}

pub async fn inspect(ensemble: &Arc<Ensemble>, scan: &Scan) -> Result<Page> {
    let layout = &ensemble.layout;
    let link = session_task::any_link(ensemble).await?;
    let (children, next) = page(layout, &link, scan, Kind::Containers).await?;
    let mut page = Page::new(Vec::new(), next);
    if matches!(scan, Scan::Prefix { prefix, cursor: None, .. } if prefix.is_empty()) {
        let tops = queue::children(&link, &layout.root).await?.into_iter().filter(|top| !Layout::knows(top));
        page.strays.extend(tops.map(|top| format!("{}/{top}", layout.root)));
    }
    read(layout, &link, &children, &mut page).await?;
    Ok(page)
}

/// The next children of the containers' parent that a scan covers, and its cursor.
///
/// The server lists all children or none, so a scan asks once. Its cursor is those that are left, between slashes.
pub async fn page(
    layout: &Layout,
    link: &Link,
    scan: &Scan,
    kind: Kind,
) -> Result<(Vec<String>, Option<String>)> {
    // A member can lag, or be cut off from the others.
    link.check(&layout.root).await?;
    let (left, size) = match scan {
        Scan::Name(name) => return Ok((vec![kind.child_of(name)], None)),
        Scan::Prefix { cursor: Some(cursor), size, .. } => (Cow::from(cursor), *size.max(&1)),
        Scan::Prefix { prefix, size, .. } => {
            let prefix = encode_name(prefix);
            let mut children = queue::children(link, &layout.locks).await?;
            children.retain(|child| child.starts_with(&*prefix) && kind.includes(child));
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
    let listings = queue::children_of_each(link, &containers).await?;
    let mut found = Vec::new();
    let mut paths = Vec::new();
    for ((child, container), listing) in children.iter().zip(containers).zip(listings) {
        let name = decode_name(child).filter(|name| encode_name(name) == *child);
        let Some((name, listing)) = name.zip(listing.ok()) else {
            page.strays.push(container);
            continue;
        };
        let mut nodes = Vec::new();
        for child in listing.iter().filter(|child| !child.ends_with("_handover")) {
            let path = format!("{container}/{child}");
            match Node::parse(child) {
                Some(node) => {
                    nodes.push(node);
                    paths.push(path);
                }
                None => page.strays.push(path),
            }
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
        if !claims.is_empty() {
            page.queues.push(StoredQueue::new(name, claims));
        }
    }
    Ok(())
}
