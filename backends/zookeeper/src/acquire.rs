//! Puts a claim in its queue, once.

use std::sync::Arc;

use leasehold_core::backend::kit::Batcher;
use leasehold_core::backend::{Claim, Limit, Placement, granted_count};
use leasehold_core::{Error, Result};
use zookeeper_client::{Client, Error as ZkError};

use crate::batch::Transactions;
use crate::change::{Action, Change, Created, Outcome};
use crate::claims::Stage;
use crate::connection::{Link, Write};
use crate::ensemble::Ensemble;
use crate::layout::{Node, stem};
use crate::{members, queue, record, session_task};

pub async fn acquire(batcher: &Batcher<Transactions>, claim: &Arc<Claim>, record: u64) -> Result<Placement> {
    let ensemble = &batcher.carrier().ensemble;
    let (link, stage) = join_session(ensemble, claim, ensemble.layout.footprint(claim.name())).await?;
    ensemble.anchor.ensure(&ensemble.layout, &link).await?;
    let create = || batcher.place(claim, Change::new(ensemble, &link, claim, Action::Create { record }));
    let earlier = match stage {
        Stage::Unsent => None,
        _ => Box::pin(recover(ensemble, &link, claim, stage, record)).await?,
    };
    let mut outcome = match earlier {
        Some(outcome) => outcome,
        None => create().await?,
    };
    if matches!(outcome, Outcome::NoParent) {
        Box::pin(record::create_parents(&ensemble.layout, &link)).await?;
        outcome = create().await?;
    }
    let Outcome::Created(created) = outcome else {
        // This call has created nothing, so all is as it was.
        ensemble.claims.advance(claim.id(), stage);
        return Ok(Placement::Stale);
    };
    settle(ensemble, &link, claim, created).await
}

/// Decides whether a claim whose node exists is granted, and confirms its lease.
async fn settle(ensemble: &Ensemble, link: &Link, claim: &Arc<Claim>, created: Created) -> Result<Placement> {
    let Created { number, czxid, container, first, .. } = created;
    let predecessor = ensemble.claims.record_place(claim, number, czxid, container).filter(|_| !first);
    let granted = match predecessor {
        Some(sequence) => {
            claim.follows(sequence);
            false
        }
        None => is_granted(ensemble, link, claim, &created).await?,
    };
    // Whoever is behind a claim that came first knows that already.
    ensemble.claims.advance(claim.id(), Stage::Placed { number, announces: granted && !first });
    if !granted {
        ensemble.claims.swap_queue(claim.id(), created.queue);
    }
    let since = link.lease.lock().proven_by(created.sent);
    ensemble.claims.confirm(claim, since, link.ttl());
    let sequence = czxid.cast_unsigned();
    Ok(if granted { Placement::Granted(sequence) } else { Placement::Queued(sequence) })
}

pub async fn amend(ensemble: &Ensemble, claim: &Claim, details: &str) -> Result<()> {
    if let Some((session, Stage::Placed { number, .. })) = ensemble.claims.find(claim.id())
        && let Some(link) = ensemble.sessions.link_of(&session).await?
    {
        let path = Node::of(claim, number).path(&ensemble.layout.container(claim.name()));
        link.write(Write::Set(path, details.into(), None), &[ZkError::NoNode]).await?;
    }
    Ok(())
}

/// The link of the claim's session. A claim whose session has ended starts afresh in another.
pub async fn join_session(
    ensemble: &Arc<Ensemble>,
    claim: &Claim,
    footprint: usize,
) -> Result<(Arc<Link>, Stage)> {
    loop {
        let known = ensemble.claims.find(claim.id()).filter(|(session, _)| !session.has_ended());
        let (session, stage) = match known {
            Some(known) => known,
            None => {
                let reservation = session_task::reserve(ensemble, footprint)?;
                let session = reservation.session.clone();
                ensemble.claims.enter(claim, reservation);
                (session, Stage::Unsent)
            }
        };
        if let Some(link) = ensemble.sessions.link_of(&session).await? {
            members::require_one_ensemble(ensemble, &session).await?;
            return Ok((link, stage));
        }
    }
}

/// Looks for a node that an earlier request made. Only this session's nodes count: another's may go at any time.
async fn recover(
    ensemble: &Ensemble,
    link: &Link,
    claim: &Claim,
    stage: Stage,
    record: u64,
) -> Result<Option<Outcome>> {
    let container = ensemble.layout.container(claim.name());
    let record = ensemble.layout.record(record);
    let stem = stem(&container, claim);
    let sent = ensemble.runtime.now();
    let (current, paths) = tokio::try_join!(link.check(&record), link.ask(&stem, Client::list_ephemerals))?;
    if !current {
        return Ok(Some(Outcome::Missing));
    }
    let is_own = |node: &Node| !matches!(stage, Stage::Placed { number, .. } if number != node.number);
    let Some(node) = paths.iter().flatten().filter_map(|path| Node::parse(path)).find(is_own) else {
        return Ok(None);
    };
    let path = node.path(&container);
    let (stat, queue) = tokio::try_join!(link.ask(&path, Client::check_stat), queue::read(link, &container))?;
    let created = |czxid| Created {
        number: node.number,
        czxid,
        container: None,
        first: false,
        queue: Some(queue),
        sent,
    };
    Ok(stat.flatten().map(|stat| Outcome::Created(created(stat.czxid))))
}

async fn is_granted(ensemble: &Ensemble, link: &Link, claim: &Claim, created: &Created) -> Result<bool> {
    let queue = match &created.queue {
        _ if created.first => return Ok(true),
        Some(queue) => queue.clone(),
        // What is ahead may be no claim, which its wait will find.
        None if claim.limit() == Limit::EXCLUSIVE && claim.waits() => return Ok(false),
        None => Box::pin(queue::read(link, &ensemble.layout.container(claim.name()))).await?,
    };
    let ahead = queue::ahead_of(&queue, Node::of(claim, created.number));
    let ahead = ahead.ok_or_else(|| Error::unavailable("the new claim was removed at once"))?;
    Ok(granted_count(ahead.iter().map(|node| node.limit).chain([claim.limit()])) > ahead.len())
}
