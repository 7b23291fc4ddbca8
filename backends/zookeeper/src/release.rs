//! Removes claims: this client's, and on request any other's.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::{Claim, ClaimId};

use crate::backend::Store;
use crate::connection::{Link, Session};
use crate::error::{found, translate};
use crate::layout::{Node, stem};
use crate::ledger::{Ledger, Stage};
use crate::queue;
use crate::step::{Change, Outcome};

/// Takes a claim off the ledger however its release ends. If the node is left, it is swept as an orphan.
struct Farewell<'a>(&'a Ledger, ClaimId);

impl Drop for Farewell<'_> {
    fn drop(&mut self) {
        self.0.remove(self.1);
    }
}

pub async fn release(store: &Store, claim: &Arc<Claim>) -> Result<bool> {
    let _farewell = Farewell(&store.ledger, claim.id());
    let sessions = match store.ledger.find(claim.id()) {
        Some((_, Stage::Unsent)) => return Ok(true),
        Some((session, Stage::Placed { number, granted })) => {
            let ended_before = session.has_ended();
            let Some(link) = store.link_of(&session).await? else { return Ok(!ended_before) };
            let outcome = link.outbox.submit(claim, Change::Delete { number, granted }).await?;
            return Ok(matches!(outcome, Outcome::Deleted));
        }
        Some((session, Stage::Unsure)) => vec![session],
        // An earlier release may have failed.
        None => store.sessions.live(),
    };
    for session in sessions {
        Box::pin(search_out(store, &session, claim)).await?;
    }
    Ok(true)
}

/// Deletes whichever nodes the claim has in the session. A create that is still under way is served before this.
async fn search_out(store: &Store, session: &Session, claim: &Claim) -> Result<()> {
    let Some(link) = store.link_of(session).await? else { return Ok(()) };
    let stem = stem(&store.layout.container(claim.name()), claim);
    let paths = link.call(|client| client.list_ephemerals(&stem)).await.map_err(translate)?;
    delete_each(&link, paths).await.map(drop)
}

pub async fn evict(store: &Arc<Store>, name: &str, id: ClaimId) -> Result<bool> {
    let link = store.link().await?;
    let container = store.layout.container(name);
    link.check(&store.layout.root).await?;
    let children = queue::children(&link, &container).await?;
    let nodes = children.iter().filter_map(|child| Node::parse(child)).filter(|node| node.id == id);
    delete_each(&link, nodes.map(|node| node.path(&container)).collect()).await
}

/// Returns whether any of the nodes existed.
async fn delete_each(link: &Link, paths: Vec<String>) -> Result<bool> {
    let mut existed = false;
    for path in paths {
        existed |= found(link.call(|client| client.delete(&path, None)).await)?.is_some();
    }
    Ok(existed)
}
