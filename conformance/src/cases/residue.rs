//! The store and the client keep nothing per name once its locks are released.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::{Locks, Mode};
use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, MOMENT, PATIENCE, ensure, until};
use crate::stage::{NAME, Stage, expiry, list, rises};

list!("residue":
    churn_leaves_no_claim_and_no_renewal[Link],
    a_dead_client_leaves_nothing_in_the_store[Link, Residue],
    many_names_leave_nothing_in_the_client[Heap],
    many_names_leave_nothing_in_the_store[Residue],
    waiters_and_tries_leave_nothing_in_the_store[Residue],
);

pub(super) async fn is_clean(stage: &Stage, limit: Duration) -> Checked {
    let residue = async || stage.fixture.residue(&stage.namespace).await;
    if until(limit, "the store to be clean", async || Ok(residue().await?.is_empty())).await.is_err() {
        let left = residue().await?;
        ensure!(left.is_empty(), "the store still keeps {} entries, such as {:?}", left.len(), left.first());
    }
    Ok(())
}

/// Acquires, releases, drops, tries in vain and cancels.
async fn churn(stage: &Stage, locks: &Locks) -> Checked {
    for _ in 0..3 {
        locks.lock(NAME).await?.release().await?;
        drop(locks.lock(NAME).await?);
        let guard = stage.rival.lock(NAME).await?;
        ensure!(locks.try_lock(NAME).await?.is_none(), "a held lock was granted");
        stage.settles_at(NAME, 1).await?;
        stage.waiter(locks, Mode::Exclusive).await?.cancel().await;
        guard.release().await?;
    }
    Ok(())
}

async fn churn_leaves_no_claim_and_no_renewal(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let ttl = locks.lock("probe").await?.ttl();
    churn(stage, &locks).await?;
    // Only the cost of an open connection remains, which a client that never locked has too.
    let (idle, idle_link) = stage.unconnected(stage.brief()).await?;
    idle.inspect(NAME).await?;
    sleep(ttl + ttl / 2).await;
    let before = (link.requests(), idle_link.requests(), link.volume(), idle_link.volume());
    // Eight renewals fit in here. One probe of a connection may fall inside for one client only.
    sleep(ttl * 2).await;
    let (requests, upkeep) = (link.requests() - before.0, idle_link.requests() - before.1);
    let (volume, idle_volume) = (link.volume() - before.2, idle_link.volume() - before.3);
    ensure!(
        requests <= upkeep + 4 || volume <= idle_volume + idle_volume / 2,
        "a client without locks made {requests} requests, and a new one {upkeep}"
    );
    let left = list(&stage.rival, "").await?;
    ensure!(left.is_empty(), "claims remain: {left:?}");
    Ok(())
}

async fn many_names_leave_nothing_in_the_store(stage: &Stage) -> Checked {
    let locks = stage.client().await?;
    let held = locks.lock(NAME).await?;
    let cycle = async |lane| -> Checked {
        for index in 0..25 {
            locks.lock(&format!("name/{lane}/{index}")).await?.release().await?;
        }
        Ok(())
    };
    let early = locks.lock("again").await?.token();
    try_join_all((0..8).map(cycle)).await?;
    rises(early, locks.lock("again").await?.token())?;
    stage.is_held(&held).await?;
    let kept = stage.fixture.residue(&stage.namespace).await?;
    ensure!(!kept.is_empty(), "the fixture sees nothing of a held lock, so it would miss a leak");
    held.release().await?;
    is_clean(stage, PATIENCE).await
}

/// In a process of its own, whose heap no other case touches.
async fn many_names_leave_nothing_in_the_client(stage: &Stage) -> Checked {
    /// Less than the least that could be kept for a name: a claim's id.
    const BYTES_PER_NAME: usize = 8;
    let (mut holder, mut heaps) = (stage.holder(stage.lasting()).await?, Vec::new());
    // Each batch doubles the number of names so far. Buffers stop growing after a few, whereas a leak grows in
    // every one, even in a table that grows by doubling.
    for batch in [100, 100, 200, 400, 800, 1600, 3200] {
        // A server that no call waits for, as on Redlock, falls behind. The pauses let it catch up, so that neither
        // its requests nor ever larger buffers for them are counted.
        for _ in 0..batch / 100 {
            holder.cycle(100).await?;
            sleep(MOMENT / 3).await;
        }
        let status = holder.cycle(0).await?;
        ensure!(status.held, "a lock was lost while others came and went");
        let heap = status.heap.ok_or("the fixture does not count the heap")?;
        // Before that, what is on its way out when the heap is counted could hide a leak.
        if batch >= 400 && heaps.last().is_some_and(|before| heap < before + batch * BYTES_PER_NAME) {
            return Ok(());
        }
        heaps.push(heap);
    }
    Err(format!("after each doubling of the names, the client's heap was {heaps:?} bytes").into())
}

async fn waiters_and_tries_leave_nothing_in_the_store(stage: &Stage) -> Checked {
    churn(stage, &stage.client().await?).await?;
    is_clean(stage, PATIENCE).await
}

/// Nobody asks for its names again, so the store must forget them by itself.
async fn a_dead_client_leaves_nothing_in_the_store(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    stage.waiter(&locks, Mode::Exclusive).await?;
    link.inject(Fault::Cut);
    sleep(guard.ttl()).await;
    // A store may collect as a side effect of other work.
    stage.open(stage.brief()).await?.lock("other").await?.release().await?;
    is_clean(stage, expiry(guard.ttl()) + PATIENCE).await
}
