//! A client that lacks a route which others of its namespace use is refused those names, and told why.

use leasehold::{ErrorKind, Locks};

use crate::check::{Checked, PATIENCE, ensure, refused, until};
use crate::stage::{NAME, Stage};

list!("routes":
    a_new_client_that_lacks_a_route_is_refused_its_names[Settings],
    a_running_client_that_lacks_a_route_is_refused_its_names[Settings],
);

const PREFIX: &str = "order/";
const ROUTED: &str = "order/8";

/// A client that sends [`PREFIX`] to another store, and has used this one.
async fn routed(stage: &Stage) -> Checked<Locks> {
    stage.connected_as(stage.lasting().with_route_to_another_store(PREFIX)).await
}

/// The route is noted in the background, so the first tries may still be granted.
async fn is_refused(locks: &Locks) -> Checked {
    until(PATIENCE, "a name that others route elsewhere to be refused", async || {
        Ok(locks.try_lock(ROUTED).await.is_err())
    })
    .await?;
    let error = refused(ErrorKind::Misconfigured, "a lock without its route", locks.lock(ROUTED).await)?;
    ensure!(error.to_string().contains(PREFIX), "the error does not name the route: {error}");
    Ok(locks.lock(NAME).await?.release().await?)
}

async fn a_new_client_that_lacks_a_route_is_refused_its_names(stage: &Stage) -> Checked {
    let guard = routed(stage).await?.lock(ROUTED).await?;
    is_refused(&stage.client().await?).await?;
    ensure!(guard.is_held(), "the client that has the route lost its lock");
    Ok(())
}

async fn a_running_client_that_lacks_a_route_is_refused_its_names(stage: &Stage) -> Checked {
    stage.rival.lock(ROUTED).await?.release().await?;
    let _routed = routed(stage).await?;
    is_refused(&stage.rival).await
}
