//! Puts a claim in its queue, once.

use std::sync::Arc;

use leasehold_core::backend::{Claim, Limit, Placement, granted_count};
use leasehold_core::{Error, Result};

use crate::backend::Store;
use crate::connection::Link;
use crate::error::translate;
use crate::layout::{Node, stem};
use crate::ledger::Stage;
use crate::step::{Change, Created, Outcome};
use crate::{queue, record};

pub async fn acquire(store: &Arc<Store>, claim: &Arc<Claim>, record: u64) -> Result<Placement> {
    let (link, stage) = board(store, claim).await?;
    let earlier = match stage {
        Stage::Unsent => None,
        _ => Box::pin(recover(store, &link, claim, stage, record)).await?,
    };
    let mut outcome = match earlier {
        Some(outcome) => outcome,
        None => link.outbox.submit(claim, Change::Create { record }).await?,
    };
    if matches!(outcome, Outcome::NoParent) {
        Box::pin(record::create_parents(&store.layout, &link)).await?;
        outcome = link.outbox.submit(claim, Change::Create { record }).await?;
    }
    match outcome {
        Outcome::Created(created) => place(store, &link, claim, created).await,
        _ => {
            // This call has created nothing, so all is as it was.
            store.ledger.advance(claim.id(), stage);
            Ok(Placement::Stale)
        }
    }
}

/// The link of the claim's session. A claim whose session has ended starts afresh in another.
async fn board(store: &Arc<Store>, claim: &Claim) -> Result<(Arc<Link>, Stage)> {
    loop {
        let known = store.ledger.find(claim.id()).filter(|(session, _)| !session.has_ended());
        let (session, stage) = match known {
            Some(known) => known,
            None => {
                let berth = store.berth(store.layout.footprint(claim.name()))?;
                let session = berth.session().clone();
                store.ledger.enter(claim.id(), berth);
                (session, Stage::Unsent)
            }
        };
        if let Some(link) = store.link_of(&session).await? {
            return Ok((link, stage));
        }
    }
}

/// Looks for a node that an earlier request made. Only this session's nodes count: another's may go at any time.
async fn recover(
    store: &Store,
    link: &Link,
    claim: &Claim,
    stage: Stage,
    record: u64,
) -> Result<Option<Outcome>> {
    let container = store.layout.container(claim.name());
    let (record, stem) = (store.layout.record(record), stem(&container, claim));
    let sent = store.runtime.now();
    let current = link.check(&record);
    let paths = link.call(|client| client.list_ephemerals(&stem));
    if !current.await? {
        return Ok(Some(Outcome::Missing));
    }
    let paths = paths.await.map_err(translate)?;
    let is_own = |node: &Node| !matches!(stage, Stage::Placed { number, .. } if number != node.number);
    let Some(node) = paths.iter().filter_map(|path| Node::parse(path)).find(is_own) else { return Ok(None) };
    let path = node.path(&container);
    let stat = link.call(|client| client.check_stat(&path));
    let children = queue::children(link, &container);
    let Some(stat) = stat.await.map_err(translate)? else { return Ok(None) };
    let children = Some(children.await?);
    Ok(Some(Outcome::Created(Created {
        number: node.number,
        czxid: stat.czxid,
        alone: false,
        children,
        sent,
    })))
}

async fn place(store: &Store, link: &Link, claim: &Claim, created: Created) -> Result<Placement> {
    let Created { number, czxid, alone, children, sent } = created;
    let granted = if alone || children.is_none() && claim.limit() == Limit::EXCLUSIVE {
        alone
    } else {
        Box::pin(is_granted(store, link, claim, number, children)).await?
    };
    store.ledger.advance(claim.id(), Stage::Placed { number, granted });
    store.ledger.confirm(claim, link.proven_by(sent), link.ttl());
    let sequence = czxid.cast_unsigned();
    Ok(if granted { Placement::Granted(sequence) } else { Placement::Queued(sequence) })
}

async fn is_granted(
    store: &Store,
    link: &Link,
    claim: &Claim,
    number: i64,
    children: Option<Vec<String>>,
) -> Result<bool> {
    let container = store.layout.container(claim.name());
    let children = match children {
        Some(children) => children,
        None => queue::children(link, &container).await?,
    };
    let queue = queue::up_to(link, &container, &children, Node::of(claim, number)).await?;
    let queue = queue.ok_or_else(|| Error::unavailable("the new claim was removed at once"))?;
    Ok(granted_count(queue.iter().map(|node| node.limit)) == queue.len())
}
