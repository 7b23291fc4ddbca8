//! Removes claims: this client's, and on request any other's.

use std::sync::Arc;

use leasehold_core::Result;
use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{Claim, ClaimId};
use zookeeper_client::Client;

use crate::batch::Transactions;
use crate::change::{Aim, Change, Outcome};
use crate::claims::{Claims, Stage};
use crate::connection::Link;
use crate::ensemble::Ensemble;
use crate::layout::stem;
use crate::{keeper, queue};

/// Takes a claim out of the table however its release ends. If the node is left, it is swept as an orphan.
struct Farewell<'a>(&'a Claims, ClaimId);

impl Drop for Farewell<'_> {
    fn drop(&mut self) {
        self.0.0.remove(self.1);
    }
}

pub async fn release(batcher: &Batcher<Transactions>, claim: &Arc<Claim>) -> Result<bool> {
    let Transactions(ensemble) = batcher.carrier();
    let _farewell = Farewell(&ensemble.claims, claim.id());
    let sessions = match ensemble.claims.find(claim.id()) {
        Some((_, Stage::Unsent)) => return Ok(true),
        Some((session, Stage::Placed { number, granted })) => {
            let ended_before = session.has_ended();
            let Some(link) = ensemble.sessions.link_of(&session).await? else { return Ok(!ended_before) };
            let delete = batcher.urgent(Change::new(ensemble, &link, claim, Aim::Delete { number, granted }));
            return Ok(matches!(delete.await?, Outcome::Deleted));
        }
        Some((session, Stage::Unsure)) => vec![session],
        // An earlier release may have failed.
        None => ensemble.sessions.live(),
    };
    // A create that is still under way is served before this search.
    let stem = stem(&ensemble.layout.container(claim.name()), claim);
    for session in sessions {
        if let Some(link) = ensemble.sessions.link_of(&session).await? {
            delete_each(&link, link.ask(&stem, Client::list_ephemerals).await?.unwrap_or_default()).await?;
        }
    }
    Ok(true)
}

pub async fn evict(ensemble: &Arc<Ensemble>, name: &str, id: ClaimId) -> Result<bool> {
    let (link, container) = (keeper::link(ensemble).await?, ensemble.layout.container(name));
    link.check(&ensemble.layout.root).await?;
    let queue = queue::read(&link, &container).await?;
    delete_each(&link, queue.iter().filter(|node| node.id == id).map(|node| node.path(&container)).collect())
        .await
}

/// Returns whether any of the nodes existed.
async fn delete_each(link: &Link, paths: Vec<String>) -> Result<bool> {
    let mut existed = false;
    for path in paths {
        existed |= link.ask(&path, |client, path| client.delete(path, None)).await?.is_some();
    }
    Ok(existed)
}
