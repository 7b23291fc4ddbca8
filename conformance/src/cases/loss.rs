//! A holder knows that its lock is lost before the store can grant it to another.

use std::time::{Duration, Instant};

use leasehold::{ErrorKind, Loss, Mode};
use tokio::time::sleep;

use super::tool;
use crate::Fault;
use crate::check::{Checked, LEEWAY, MOMENT, ensure, refused, soon, within};
use crate::stage::{NAME, Stage, expiry, regain, rises};

list!("loss":
    a_silenced_holder_knows_first[Link],
    a_holder_that_is_cut_off_knows_first[Link],
    a_holder_that_hears_no_replies_knows_first[Link],
    a_frozen_holder_knows_first_and_leaves_the_lock_free[Process],
    a_lost_guard_stays_lost_when_the_link_returns[Link],
    a_grant_that_arrives_after_its_claim_expired_is_none[Link],
    a_grant_after_a_long_wait_is_good_for_no_more_than_the_ttl,
    validity_counts_from_the_request_and_not_the_reply[Link],
    a_removed_claim_is_noticed_within_a_third_of_the_ttl,
    a_removed_claim_spares_the_other_locks,
    a_suspend_counts_against_the_lease,
    a_claim_from_before_a_loss_is_no_new_grant[Link],
);

async fn knows_first(stage: &Stage, fault: Fault) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    link.inject(fault);
    let _next = stage.succeed(&guard).await?;
    let loss = within(MOMENT, "lost() to resolve on a lost guard", guard.lost()).await?;
    ensure!(loss == Loss::Expired, "the loss is given as {loss:?}");
    Ok(())
}

async fn a_silenced_holder_knows_first(stage: &Stage) -> Checked {
    knows_first(stage, Fault::Silence).await
}

async fn a_holder_that_is_cut_off_knows_first(stage: &Stage) -> Checked {
    knows_first(stage, Fault::Cut).await
}

/// Its renewals still reach the store, so the claim ends only if the holder gives it up.
async fn a_holder_that_hears_no_replies_knows_first(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    link.inject(Fault::DropReplies);
    sleep(guard.ttl()).await;
    if !guard.is_held() {
        return stage.succeed(&guard).await.map(drop);
    }
    // A backend confirms what it sees, and it sees the replies if the link breaks above it.
    let other = stage.rival.try_lock(NAME).await?;
    ensure!(other.is_none() || !guard.is_held(), "two guards report the same lock held");
    Ok(())
}

async fn a_frozen_holder_knows_first_and_leaves_the_lock_free(stage: &Stage) -> Checked {
    let mut holder = stage.holder(stage.brief()).await?;
    let ttl = holder.status().await?.ttl;
    holder.freeze()?;
    within(expiry(ttl), "a frozen holder's lock", stage.rival.lock(NAME)).await??.release().await?;
    ensure!(!holder.thaw().await?.held, "a holder that woke after another's grant reported the lock held");
    sleep(ttl / 2).await;
    ensure!(stage.claims(NAME).await? == 0, "the woken holder put its claim back");
    ensure!(!holder.status().await?.held, "a lost guard came back");
    Ok(())
}

async fn a_lost_guard_stays_lost_when_the_link_returns(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    link.inject(Fault::Silence);
    // The store still has the claim now, so the renewals that were held back can succeed.
    within(guard.ttl() + LEEWAY, "the loss", guard.lost()).await?;
    link.heal();
    sleep(guard.ttl() / 3).await;
    ensure!(!guard.is_held() && guard.valid_for().is_zero(), "a lost guard came back");
    stage.succeed(&guard).await?.release().await?;
    let error = refused(ErrorKind::Lost, "the release of a lost guard", guard.release().await)?;
    ensure!(error.loss() == Some(Loss::Expired), "the error gives the loss as {:?}", error.loss());
    Ok(())
}

async fn a_grant_that_arrives_after_its_claim_expired_is_none(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let ttl = locks.lock("probe").await?.ttl();
    let first = stage.rival.lock(NAME).await?;
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    link.inject(Fault::Silence);
    first.release().await?;
    let second = within(expiry(ttl), "a silent waiter's claim to expire", stage.rival.lock(NAME)).await??;
    link.heal();
    sleep(ttl / 3).await;
    if !waiter.is_waiting() {
        let late = waiter.outcome().await?;
        ensure!(!late.is_ok_and(|guard| guard.is_held()), "a stale grant made a second holder");
    }
    stage.is_held(&second).await
}

async fn a_grant_after_a_long_wait_is_good_for_no_more_than_the_ttl(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let ttl = locks.lock("probe").await?.ttl();
    let first = stage.rival.lock(NAME).await?;
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    sleep(ttl).await;
    first.release().await?;
    let guard = waiter.granted().await?;
    let valid_for = guard.valid_for();
    ensure!(!valid_for.is_zero() && valid_for < ttl, "a grant is good for {valid_for:?} of a TTL of {ttl:?}");
    sleep(ttl / 2).await;
    stage.is_held(&guard).await
}

async fn validity_counts_from_the_request_and_not_the_reply(stage: &Stage) -> Checked {
    const DELAY: Duration = Duration::from_millis(700);
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let probe = locks.lock("probe").await?;
    let best = probe.ttl().mul_f64(0.9);
    link.inject(Fault::DelayReplies(DELAY));
    // Leaves no quick reply under way that a shared lease could count from.
    sleep(DELAY).await;
    let valid_for = soon("a lock over a slow link", locks.lock(NAME)).await??.valid_for();
    ensure!(valid_for <= best - DELAY, "a reply that took {DELAY:?} left the lock good for {valid_for:?}");
    Ok(())
}

/// Each eviction follows the last one's notice, which is the worst time for a holder that learns by renewing.
async fn a_removed_claim_is_noticed_within_a_third_of_the_ttl(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let (guard, mut delays) = (locks.lock_all(["a", "b", "c", "d", "e"]).await?, Vec::new());
    for part in guard.guards() {
        stage.evict(part.name(), part.token()).await?;
        let evicted = Instant::now();
        tool::notices_eviction(part).await?;
        delays.push((evicted.elapsed(), part.ttl() / 3));
    }
    // The machine may stall now and then, whereas a holder that looks too seldom is late each time.
    let late = delays.iter().filter(|(delay, promised)| delay > promised).count();
    ensure!(late <= 2, "the delays, each with its limit, were {delays:.1?}");
    Ok(())
}

async fn a_removed_claim_spares_the_other_locks(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let (guard, other) = (locks.lock(NAME).await?, locks.lock("other").await?);
    stage.evict(NAME, guard.token()).await?;
    tool::notices_eviction(&guard).await?;
    sleep(guard.ttl() + MOMENT).await;
    stage.is_held(&other).await
}

async fn a_suspend_counts_against_the_lease(stage: &Stage) -> Checked {
    let locks = stage.open(stage.brief()).await?;
    let guard = locks.lock(NAME).await?;
    locks.runtime().simulate_suspend(guard.ttl() * 2);
    ensure!(!guard.is_held(), "the first look after a suspend of two TTLs found the lock held");
    stage.succeed(&guard).await?.release().await?;
    stage.is_held(&regain(&locks, NAME).await?).await
}

/// The client gives its lock up while the store still shows the claim, and asks again at once.
async fn a_claim_from_before_a_loss_is_no_new_grant(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.brief()).await?;
    let old = locks.lock(NAME).await?;
    link.inject(Fault::Cut);
    locks.runtime().simulate_suspend(old.ttl() * 2);
    ensure!(!old.is_held(), "a suspend of two TTLs lost nothing");
    sleep(MOMENT).await;
    link.heal();
    let new = regain(&locks, NAME).await?;
    rises(old.token(), new.token())?;
    // By then the old claim's lease has ended, and must not have taken the new one along.
    sleep(old.ttl() + MOMENT).await;
    stage.is_held(&new).await
}
