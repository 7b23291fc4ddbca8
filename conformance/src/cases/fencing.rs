//! An exclusive grant's token is above that of every earlier grant of its name.

use tokio::time::sleep;

use crate::check::{Checked, ensure, within};
use crate::stage::{NAME, Stage, expiry, regain, rises};

list!("fencing":
    tokens_rise_from_client_to_client,
    tokens_rise_after_the_lock_sat_idle,
    a_frozen_holder_is_outranked_by_its_successor[Process],
    tokens_rise_after_the_store_restarts[Restart],
);

async fn tokens_rise_from_client_to_client(stage: &Stage) -> Checked {
    let clients = stage.clients(2).await?;
    let mut last = None;
    for locks in clients.iter().cycle().take(8) {
        let guard = locks.lock(NAME).await?;
        let token = guard.token();
        ensure!(i64::from(token) > 0, "token {token} is no positive 64-bit number");
        last.replace(token).map_or(Ok(()), |earlier| rises(earlier, token))?;
        guard.release().await?;
    }
    Ok(())
}

async fn tokens_rise_after_the_lock_sat_idle(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    // More than one grant, so that a counter that starts anew falls behind.
    locks.lock(NAME).await?.release().await?;
    let guard = locks.lock(NAME).await?;
    let (token, ttl) = (guard.token(), guard.ttl());
    guard.release().await?;
    locks.close().await?;
    sleep(ttl + ttl / 3).await;
    rises(token, stage.client().await?.lock(NAME).await?.token())
}

/// A resource that keeps the highest token it has seen so refuses the first holder's late write.
async fn a_frozen_holder_is_outranked_by_its_successor(stage: &Stage) -> Checked {
    let mut holder = stage.holder(stage.brief()).await?;
    let ttl = holder.status().await?.ttl;
    holder.freeze()?;
    let successor = within(expiry(ttl), "a frozen holder's lock", stage.rival.lock(NAME)).await??;
    rises(holder.thaw().await?.token, successor.token())?;
    stage.is_held(&successor).await
}

/// A store that comes back empty makes the running client pause, so its TTL is brief.
async fn tokens_rise_after_the_store_restarts(stage: &Stage) -> Checked {
    let running = stage.open(stage.brief_beside("-restarted")).await?;
    let guard = running.lock(NAME).await?;
    let before = guard.token();
    guard.release().await?;
    stage.fixture.restart().await?;
    let guard = regain(&stage.open(stage.brief_beside("-restarted")).await?, NAME).await?;
    let after = guard.token();
    rises(before, after)?;
    guard.release().await?;
    rises(after, regain(&running, NAME).await?.token())
}
