//! Removes claims: this client's, and on request any other's.

use std::sync::Arc;

use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{Claim, ClaimId};
use leasehold_core::{Error, Result};
use zookeeper_client::{Client, Error as ZkError};

use crate::batch::Transactions;
use crate::change::{Action, Change, Outcome};
use crate::claims::Stage;
use crate::connection::{Link, Write};
use crate::ensemble::Ensemble;
use crate::layout::stem;
use crate::{queue, session_task};

pub async fn release(batcher: &Batcher<Transactions>, claim: &Arc<Claim>) -> Result<bool> {
    let ensemble = &batcher.carrier().ensemble;
    let delete = async |link: Arc<Link>, number, announces| {
        // The announcement takes a number, and would hide that two later claims of this client are adjacent.
        let announce = announces && ensemble.claims.count(claim) <= 2 && ensemble.anchor.holds(&link.acl);
        let action = Action::Delete { number, announce };
        Ok(matches!(batcher.urgent(Change::new(ensemble, &link, claim, action)).await?, Outcome::Deleted))
    };
    remove(ensemble, claim, || stem(&ensemble.layout.container(claim.name()), claim), delete).await
}

/// Deletes a claim's node with `delete` if its number is known, and otherwise searches for it by its `stem`.
pub async fn remove<F: Future<Output = Result<bool>>>(
    ensemble: &Ensemble,
    claim: &Claim,
    stem: impl FnOnce() -> String,
    delete: impl FnOnce(Arc<Link>, i64, bool) -> F,
) -> Result<bool> {
    let known = ensemble.claims.find(claim.id());
    if let Some((session, Stage::Placed { number, announces })) = known {
        // After a failure the claim stays in the table, so that the next attempt finds out whether it existed.
        let ended_before = session.has_ended();
        let existed = match ensemble.sessions.link_of(&session).await? {
            Some(link) => delete(link, number, announces).await?,
            None if ended_before => false,
            None => return Err(Error::unavailable("the ZooKeeper session has ended")),
        };
        ensemble.claims.remove(claim.id());
        return Ok(existed);
    }
    // From here on, a node that is left is swept as an orphan.
    ensemble.claims.remove(claim.id());
    let sessions = match known {
        Some((_, Stage::Unsent)) => return Ok(true),
        Some((session, _)) => vec![session],
        // An earlier search has failed, or its lease has ended.
        None => ensemble.sessions.live(),
    };
    // A create that is still under way is served before this search.
    let stem = stem();
    let mut existed = claim.loss().is_none();
    for session in sessions {
        if let Some(link) = ensemble.sessions.link_of(&session).await? {
            let paths = link.ask(&stem, Client::list_ephemerals).await?.unwrap_or_default();
            existed |= delete_each(&link, paths).await?;
        }
    }
    Ok(existed)
}

pub async fn evict(ensemble: &Arc<Ensemble>, name: &str, id: ClaimId) -> Result<bool> {
    let link = session_task::any_link(ensemble).await?;
    let container = ensemble.layout.container(name);
    link.check(&ensemble.layout.root).await?;
    let queue = queue::read(&link, &container).await?;
    let paths = queue.iter().filter(|node| node.id == id).map(|node| node.path(&container)).collect();
    delete_each(&link, paths).await
}

/// Returns whether any of the nodes existed.
async fn delete_each(link: &Link, paths: Vec<String>) -> Result<bool> {
    let mut existed = false;
    for path in paths {
        existed |= link.write(Write::Delete(path), &[ZkError::NoNode]).await?;
    }
    Ok(existed)
}
