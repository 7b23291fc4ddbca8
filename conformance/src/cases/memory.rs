//! When there is a sign that a store has lost claims, nothing is granted until every lease that it may have lost has
//! ended.
//!
//! That pause lasts for the longest TTL in use, so these cases keep to a namespace that the rival does not use.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::{Error, ErrorKind, Guard, Locks};
use tokio::time::sleep;

use crate::check::{Checked, MOMENT, PATIENCE, ensure, refused, soon, until, within};
use crate::stage::{NAME, Stage, Waiter, expiry, rises};
use crate::{Fault, Setup};

list!("memory":
    nothing_is_granted_until_the_longest_lease_has_ended[Forget, Link],
    a_waiter_is_not_granted_by_the_loss_of_the_claim_ahead[Forget, Link],
    busy_clients_never_overlap_through_a_loss[Forget],
    a_try_during_the_pause_says_why_and_opens_no_breaker[Forget],
    a_holder_that_finds_its_claim_gone_pauses_newcomers_too[Forget],
    resume_ends_the_pause_for_every_client[Forget],
    a_client_that_prefers_duplicate_work_does_not_pause[Forget, Settings],
    a_first_use_does_not_wait[Forget],
    a_clients_own_erasure_starts_no_pause,
);

/// The TTL of a case that waits for the pause to end.
const BRIEF: Duration = Duration::from_secs(3);
/// The TTL of a case that looks into the pause.
const LONG: Duration = Duration::from_secs(20);

fn setup(stage: &Stage, ttl: Duration) -> Setup {
    Setup::new(&format!("{}-lost", stage.namespace), ttl)
}

async fn forget(stage: &Stage) -> Checked {
    Ok(stage.fixture.forget(setup(stage, BRIEF).namespace()).await?)
}

/// A client that has found the store empty, and the error of the try with which it did.
async fn paused(stage: &Stage, locks: &Locks) -> Checked<Error> {
    forget(stage).await?;
    refused(ErrorKind::Unavailable, "a try after a loss of data", locks.try_lock(NAME).await)
}

/// The holder hears nothing, so only the pause keeps the two apart.
async fn nothing_is_granted_until_the_longest_lease_has_ended(stage: &Stage) -> Checked {
    let (holder, link) = stage.linked(setup(stage, BRIEF * 3)).await?;
    let other = stage.connected_as(setup(stage, BRIEF)).await?;
    let guard = holder.lock(NAME).await?;
    link.inject(Fault::Silence);
    forget(stage).await?;
    let next = within(expiry(guard.ttl()) + BRIEF, "the pause to end", other.lock(NAME)).await??;
    ensure!(
        !guard.is_held(),
        "a store that forgot a lock granted it while its holder still reported it held"
    );
    rises(guard.token(), next.token())
}

async fn a_waiter_is_not_granted_by_the_loss_of_the_claim_ahead(stage: &Stage) -> Checked {
    let (holder, link) = stage.linked(setup(stage, BRIEF * 2)).await?;
    let other = stage.connected_as(setup(stage, BRIEF)).await?;
    let guard = holder.lock(NAME).await?;
    let waiter = Waiter::start(other.request(NAME).acquire());
    waiter.keeps_waiting("the lock is held").await?;
    link.inject(Fault::Silence);
    forget(stage).await?;
    let next = waiter.granted_within(expiry(guard.ttl()) + BRIEF).await?;
    ensure!(!guard.is_held(), "a waiter was granted a forgotten lock that its holder still reported held");
    rises(guard.token(), next.token())
}

/// One client hands the lock from task to task, which it can do without the store.
async fn busy_clients_never_overlap_through_a_loss(stage: &Stage) -> Checked {
    let busy = stage.connected_as(setup(stage, BRIEF)).await?;
    let other = stage.connected_as(setup(stage, BRIEF)).await?;
    let latest = RefCell::new(Weak::<Guard>::new());
    let (grants, highest) = (Cell::new(0), Cell::new(None));
    let contend = async |locks: &Locks| -> Checked {
        loop {
            let guard = Rc::new(locks.lock(NAME).await?);
            let previous = latest.replace(Rc::downgrade(&guard)).upgrade();
            ensure!(!previous.is_some_and(|it| it.is_held()), "two guards reported a forgotten lock held");
            if let Some(earlier) = highest.replace(Some(guard.token())) {
                rises(earlier, guard.token())?;
            }
            grants.set(grants.get() + 1);
            sleep(MOMENT / 5).await;
        }
    };
    let lose_data = async {
        until(PATIENCE, "the first grants", async || Ok(grants.get() >= 3)).await?;
        forget(stage).await?;
        let enough = grants.get() + 20;
        until(PATIENCE * 2, "grants after the pause", async || Ok(grants.get() >= enough)).await
    };
    tokio::select! {
        failed = try_join_all([&busy; 8].into_iter().chain([&other]).map(contend)) => failed.map(drop),
        ended = lose_data => ended,
    }
}

async fn a_try_during_the_pause_says_why_and_opens_no_breaker(stage: &Stage) -> Checked {
    let locks = stage.connected_as(setup(stage, LONG)).await?;
    let mut error = paused(stage, &locks).await?;
    for _ in 0..20 {
        let text = error.to_string();
        ensure!(text.contains("after_data_loss") && text.contains("resume"), "a try was told: {text}");
        error = refused(ErrorKind::Unavailable, "a try during the pause", locks.try_lock(NAME).await)?;
    }
    ensure!(locks.pauses().await?.len() == 1, "the pause is not listed");
    Ok(())
}

async fn a_holder_that_finds_its_claim_gone_pauses_newcomers_too(stage: &Stage) -> Checked {
    let holder = stage.open(setup(stage, LONG)).await?;
    let guard = holder.lock(NAME).await?;
    forget(stage).await?;
    soon("the holder to notice the loss", guard.lost()).await?;
    let newcomer = stage.open(setup(stage, BRIEF)).await?;
    until(PATIENCE, "the pause to be listed", async || Ok(!newcomer.pauses().await?.is_empty())).await?;
    refused(ErrorKind::Unavailable, "a newcomer's try", newcomer.try_lock("other").await).map(drop)
}

async fn resume_ends_the_pause_for_every_client(stage: &Stage) -> Checked {
    let locks = stage.connected_as(setup(stage, LONG * 2)).await?;
    paused(stage, &locks).await?;
    let waiter = Waiter::start(locks.request(NAME).acquire());
    waiter.keeps_waiting("the store has lost data").await?;
    let operator = stage.open(setup(stage, BRIEF)).await?;
    operator.resume().await?;
    ensure!(operator.pauses().await?.is_empty(), "a pause is listed after it was ended");
    waiter.granted().await.map(drop)
}

async fn a_client_that_prefers_duplicate_work_does_not_pause(stage: &Stage) -> Checked {
    let locks = stage.connected_as(setup(stage, LONG).with("after_data_loss", "grant")).await?;
    forget(stage).await?;
    ensure!(locks.try_lock(NAME).await?.is_some(), "a free lock is busy");
    Ok(())
}

async fn a_first_use_does_not_wait(stage: &Stage) -> Checked {
    stage.connected_as(setup(stage, LONG)).await?.close().await?;
    forget(stage).await?;
    ensure!(stage.open(setup(stage, LONG)).await?.try_lock(NAME).await?.is_some(), "a free lock is busy");
    Ok(())
}

async fn a_clients_own_erasure_starts_no_pause(stage: &Stage) -> Checked {
    stage.settles_at("first", 0).await?;
    stage.rival.erase_namespace().await?;
    ensure!(stage.rival.try_lock(NAME).await?.is_some(), "a free lock is busy");
    Ok(())
}
