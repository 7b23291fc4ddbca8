//! `check` passes only where locks work, and changes nothing of the application's.

use leasehold::{ErrorKind, Locks, Mode, Report, Severity};

use crate::Fault;
use crate::check::{Checked, PATIENCE, ensure, until, within};
use crate::log_watch::MARKER;
use crate::stage::{NAME, Stage, list};

list!("honest_check":
    it_fails_when_the_store_does_not_answer[Link],
    it_fails_when_the_login_is_refused[Login, Settings],
    it_passes_and_leaves_holders_and_waiters_alone,
    it_records_no_generation[Settings],
    it_leaves_nothing_in_the_store[Residue],
);

async fn check(locks: &Locks) -> Checked<Report> {
    within(PATIENCE * 4, "a check", locks.check()).await
}

async fn passes(locks: &Locks) -> Checked {
    let report = check(locks).await?;
    ensure!(report.worst() < Some(Severity::Error), "a sound store failed its check: {report:?}");
    Ok(())
}

async fn fails_as(kind: ErrorKind, locks: &Locks) -> Checked {
    let report = check(locks).await?;
    let told =
        report.stores.iter().any(|store| store.error.as_ref().is_some_and(|error| error.kind() == kind));
    ensure!(told && report.worst() == Some(Severity::Error), "the check is not {kind}: {report:?}");
    Ok(())
}

async fn it_fails_when_the_store_does_not_answer(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    link.inject(Fault::Cut);
    fails_as(ErrorKind::Unavailable, &locks).await
}

async fn it_fails_when_the_login_is_refused(stage: &Stage) -> Checked {
    fails_as(ErrorKind::Denied, &stage.open(stage.lasting().with("password", MARKER)).await?).await
}

async fn it_passes_and_leaves_holders_and_waiters_alone(stage: &Stage) -> Checked {
    let (locks, guard) = (stage.client().await?, stage.rival.lock(NAME).await?);
    let waiter = stage.waiter(&locks, Mode::Exclusive).await?;
    passes(&locks).await?;
    stage.is_held(&guard).await?;
    ensure!(waiter.is_waiting(), "a check ended a wait");
    guard.release().await?;
    waiter.granted().await?.release().await?;
    until(PATIENCE, "every claim to go", async || Ok(list(&stage.rival, "").await?.is_empty())).await
}

/// In a namespace that is in use, and in one that is not.
async fn it_records_no_generation(stage: &Stage) -> Checked {
    for setup in [stage.lasting(), stage.beside("-unused")] {
        passes(&stage.open(setup.clone().with("generation", 5)).await?).await?;
        stage.open(setup).await?.lock(NAME).await?.release().await?;
    }
    Ok(())
}

async fn it_leaves_nothing_in_the_store(stage: &Stage) -> Checked {
    for setup in [stage.lasting(), stage.beside("-unused")] {
        passes(&stage.open(setup.clone()).await?).await?;
        let is_clean = async || Ok(stage.fixture.residue(setup.namespace()).await?.is_empty());
        until(PATIENCE, "the store to be clean after a check", is_clean).await?;
    }
    Ok(())
}
