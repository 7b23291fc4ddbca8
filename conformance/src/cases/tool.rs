//! The checks that every mode of holding a lock must pass.

use leasehold::{Guard, Loss, Mode};
use tokio::time::sleep;

use crate::Fault;
use crate::check::{Checked, LEEWAY, MOMENT, ensure, within};
use crate::stage::{NAME, Stage};

pub(super) async fn a_cancelled_waiter_leaves_no_claim(stage: &Stage, mode: Mode) -> Checked {
    let guard = stage.rival.lock(NAME).await?;
    stage.waiter(&stage.client().await?, mode).await?.cancel().await;
    stage.settles_at(NAME, 1).await?;
    stage.is_held(&guard).await?;
    guard.release().await?;
    stage.is_freed(NAME).await
}

pub(super) async fn a_dead_holder_knows_first_and_gives_way(stage: &Stage, mode: Mode) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.request(NAME).mode(mode).acquire().await?;
    link.inject(Fault::Silence);
    stage.succeed(&guard).await.map(drop)
}

pub(super) async fn losing_one_claim_spares_the_other_holder(stage: &Stage, mode: Mode) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let kept = locks.request(NAME).mode(mode).acquire().await?;
    let lost = locks.request(NAME).mode(mode).acquire().await?;
    stage.evict(NAME, lost.token()).await?;
    notices_eviction(&lost).await?;
    drop(lost);
    sleep(MOMENT).await;
    stage.is_held(&kept).await
}

/// A loss by expiry, which could come within the leeway too, has another reason.
pub(super) async fn notices_eviction(guard: &Guard) -> Checked {
    let loss = within(guard.ttl() / 3 + LEEWAY, "the holder to notice its eviction", guard.lost()).await?;
    ensure!(loss == Loss::Removed, "after an eviction, the loss is {loss:?}");
    Ok(())
}
